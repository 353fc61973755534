_base_ = "rpvnet-tiny_rpv.py"
model = dict(backbone=dict(range=None, point=None))
