# The bundled starter model: a narrow RPVNet, trained on a few scans to tolerate other sensors.
_base_ = [
    "../_base_/models/rpvnet.py",
    "../_base_/datasets/semantickitti.py",
    "../_base_/default_runtime.py",
]

inputs = ("z", "intensity", "log_depth")  # without x and y, it cannot learn places by heart
model = dict(
    backbone=dict(
        voxel=dict(
            widths=(32, 32, 48, 64, 64, 64, 32, 32, 32),
            depth=1,
            voxel_size=0.15,
            max_voxels=None,
            interpolate=False,
            inputs=inputs,
        ),
        range=dict(
            widths=(32, 32, 48, 64, 64, 64, 32, 32, 32),
            size=(32, 512),
            stem_depth=1,
            interpolate=False,
            inputs=inputs,
        ),
        point=dict(widths=(32, 64, 32, 32), inputs=inputs),
    ),
    decode_head=dict(losses=[dict(type="PointCrossEntropy"), dict(type="PointLovasz")]),
)

train_pipeline = [
    dict(type="LoadScan"),
    dict(type="SwapBeams", prob=0.4),
    dict(
        type="SwapSector",
        classes=(
            "car",
            "truck",
            "other-vehicle",
            "person",
            "bicycle",
            "bicyclist",
            "motorcycle",
            "pole",
            "traffic-sign",
        ),
        paste=0.4,
        copies=2,
    ),
    dict(type="RandomBeamDrop", prob=0.4),
    dict(type="RandomColumnDrop", prob=0.25),
    dict(type="RandomRangeNoise"),
    dict(type="RandomIntensity"),
    dict(type="RandomPose", scale=(0.85, 1.15), flip=0.5, tilt=2, shift=0.5, height=(-0.3, 0.3)),
    dict(type="PackScan"),
]
train_dataloader = dict(
    batch_size=3, sampler=dict(type="InfiniteSampler"), dataset=dict(pipeline=train_pipeline)
)

train_cfg = dict(by_epoch=False, max_iters=5000, val_interval=1000)
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=0.006, weight_decay=0.05))
param_scheduler = [dict(type="OneCycleLR", eta_max=0.006, pct_start=0.1, by_epoch=False)]
default_hooks = dict(
    checkpoint=dict(by_epoch=False, interval=1000), logger=dict(log_metric_by_epoch=False)
)
log_processor = dict(by_epoch=False)
