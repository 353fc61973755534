_base_ = ["rpvnet-rpv_quarter_nuscenes.py"]
model = dict(backbone=dict(range=None, point=None, voxel=dict(voxel_size=0.3)))
