# Not from the paper: LaserMix, PolarMix, Lovász, AdamW. Written for 4 GPUs with 4 scans each.
_base_ = [
    "../_base_/models/rpvnet.py",
    "../_base_/datasets/nuscenes.py",
    "../_base_/schedules/adamw_36e.py",
    "../_base_/default_runtime.py",
]
model = dict(
    taxonomy="nuscenes",
    sensor="nuscenes",
    backbone=dict(voxel=dict(max_voxels=None)),  # mixed scans are larger
    decode_head=dict(losses=[dict(type="PointCrossEntropy"), dict(type="PointLovasz")]),
)
train_pipeline = [
    dict(type="LoadScan"),
    dict(
        type="RandomChoice",
        transforms=[[dict(type="SwapBeams")], [dict(type="SwapSector")]],
    ),
    dict(type="RandomPose", flip=0.5),
    dict(type="PackScan"),
]
train_dataloader = dict(batch_size=4, dataset=dict(pipeline=train_pipeline))
total_batch_size = 16
amp = True
