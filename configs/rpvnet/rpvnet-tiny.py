# The bundled starter model: a narrow RPVNet, trained to tolerate other sensors. This trains it from
# scratch on SemanticKITTI's training split. projects/Starter continues to the bundled weights.
_base_ = [
    "../_base_/models/rpvnet.py",
    "../_base_/datasets/semantickitti.py",
    "../_base_/by_iteration.py",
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
    dict(type="SwapBeams", prob=0.25),
    dict(
        type="SwapSector",
        classes=("car", "truck", "other-vehicle", "pole", "traffic-sign"),
        swap=0.35,
        paste=0.2,
        copies=2,
    ),
    dict(type="InstanceCutMix", count=4),
    dict(type="RandomBeamDrop", prob=0.4),
    dict(type="RandomColumnDrop", prob=0.3),
    dict(type="RandomRangeNoise", std=0.03),
    dict(type="RandomIntensity", prob=0.4),
    dict(type="RandomPose", scale=(0.9, 1.1), flip=0.5, tilt=1.5, shift=0.3, height=(-0.2, 0.2)),
    dict(type="PackScan"),
]
train_dataloader = dict(
    batch_size=8, sampler=dict(type="InfiniteSampler"), dataset=dict(pipeline=train_pipeline)
)

train_cfg = dict(by_epoch=False, max_iters=14500, val_interval=1000)
optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="AdamW", lr=0.006, weight_decay=0.05))
param_scheduler = [dict(type="OneCycleLR", eta_max=0.006, pct_start=0.1, by_epoch=False)]
default_hooks = dict(checkpoint=dict(interval=1000))
