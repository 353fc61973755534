# Not in the paper: for data with no camera.
_base_ = ["../../../configs/distill/distill_semantickitti.py"]
model = dict(image_teacher=None)
train_pipeline = [dict(type="LoadScan"), dict(type="RandomPose", flip=0.5), dict(type="PackScan")]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
