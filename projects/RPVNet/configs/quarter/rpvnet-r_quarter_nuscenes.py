_base_ = ["rpvnet-rpv_quarter_nuscenes.py"]
model = dict(backbone=dict(point=None, voxel=None))
