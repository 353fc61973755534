# Table 3's faster model, with 0.1 m voxels.
_base_ = ["rpvnet_semantickitti.py"]
model = dict(backbone=dict(voxel=dict(voxel_size=0.1)))
