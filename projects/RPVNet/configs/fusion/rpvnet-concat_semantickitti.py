_base_ = ["../../../../configs/rpvnet/rpvnet_adam_semantickitti.py"]
model = dict(neck=dict(type="ConcatFusion"))
