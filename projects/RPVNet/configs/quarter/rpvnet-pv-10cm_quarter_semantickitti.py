_base_ = ["rpvnet-rpv_quarter_semantickitti.py"]
model = dict(backbone=dict(range=None, voxel=dict(voxel_size=0.1)))
