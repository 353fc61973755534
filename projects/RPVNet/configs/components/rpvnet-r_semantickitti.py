_base_ = ["../../../../configs/rpvnet/rpvnet_adam_semantickitti.py"]
model = dict(backbone=dict(point=None, voxel=None))
