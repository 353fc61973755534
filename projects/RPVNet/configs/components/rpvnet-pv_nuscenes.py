_base_ = ["../../../../configs/rpvnet/rpvnet_nuscenes.py"]
model = dict(backbone=dict(range=None))
