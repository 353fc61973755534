_base_ = ["rpvnet-rpv_quarter_semantickitti.py"]
model = dict(backbone=dict(range=None, point=None, voxel=dict(voxel_size=0.3)))
