_base_ = ["../../../../configs/rpvnet/rpvnet_nuscenes.py"]
model = dict(neck=dict(type="ConcatFusion"))
