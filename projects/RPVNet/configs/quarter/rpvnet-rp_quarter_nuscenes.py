_base_ = ["rpvnet-rpv_quarter_nuscenes.py"]
model = dict(backbone=dict(voxel=None))
