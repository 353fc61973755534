# The student alone.
_base_ = [
    "../_base_/models/cylinder3d.py",
    "../_base_/datasets/nuscenes.py",
    "../_base_/schedules/adamw_36e.py",
    "../_base_/default_runtime.py",
]

model = dict(taxonomy="nuscenes", sensor="nuscenes", voxel_encoder=dict(height=(-5.0, 3.0)))
train_pipeline = [dict(type="LoadScan"), dict(type="RandomPose", flip=0.5), dict(type="PackScan")]
train_dataloader = dict(batch_size=2, dataset=dict(pipeline=train_pipeline))
total_batch_size = 8
amp = True
