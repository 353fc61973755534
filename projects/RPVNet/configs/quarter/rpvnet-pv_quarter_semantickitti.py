_base_ = ["rpvnet-rpv_quarter_semantickitti.py"]
model = dict(backbone=dict(range=None))
