# Teaches rpvnet-tiny more road users, merged clouds and misleading intensities. See ../README.md.
_base_ = ["../../../configs/rpvnet/rpvnet-tiny.py"]
load_from = "rpvnet-tiny"

load, cast = dict(type="LoadScan"), dict(type="CastObjects")
pave = dict(type="RandomPavement", prob=0.4)
mix = [
    dict(type="SwapBeams", prob=0.25),
    dict(
        type="SwapSector", classes=("car", "pole", "traffic-sign"), swap=0.35, paste=0.2, copies=2
    ),
]
as_a_sweep = [
    dict(type="InstanceCutMix", count=4),
    dict(type="RandomBeamDrop", prob=0.35),
    dict(type="RandomColumnDrop", prob=0.3),
    cast,
]
as_a_map = [
    dict(type="RandomThinning", max_points=70_000),
    dict(type="RandomPose", shift=5, scale=(1, 1)),
]
filled = [cast, dict(type="FillBetweenBeams"), *as_a_map]
rescan = dict(
    type="RandomChoice", transforms=[as_a_map, [dict(type="RandomRosette")]], prob=[0.85, 0.15]
)
single = [
    load,
    pave,
    *mix,
    dict(type="RandomChoice", transforms=[as_a_sweep, filled], prob=[0.88, 0.12]),
]
merged = [load, cast, dict(type="MergeSweeps"), pave, rescan]
boxed = [load, dict(type="SwapSector", swap=0.3, paste=0), cast]
finish = [
    dict(type="RandomRangeNoise", std=0.03),
    dict(type="RandomIntensity", missing=0.1, prob=0.35),
    dict(type="MisleadingIntensity", prob=0.22),
    dict(type="RandomPose", scale=(0.9, 1.1), flip=0.5, tilt=1.5, shift=0.3, height=(-0.2, 0.2)),
    dict(type="PackScan"),
]

official = [0, 1, 2, 4, 5, 6, 7, 10]
groups = [  # sequences, their steps, and how often an epoch shows each scan
    ([*official, 20, 30], single, 4),
    ([*official, 21], merged, 3),
    ([32, 33, 34], merged, 1),
    ([40, 41, 42], boxed, 1),
    ([40], boxed, 1),
    ([42], boxed, 6),
]
datasets = [
    dict(
        type="RepeatDataset",
        times=times,
        dataset=dict(
            type="SemanticKittiScans",
            data_root="data/starter",
            split=sequences,
            pipeline=[*steps, *finish],
        ),
    )
    for sequences, steps, times in groups
]
train_dataloader = dict(
    batch_size=3, dataset=dict(_delete_=True, type="ConcatDataset", datasets=datasets)
)
del load, cast, pave, mix, as_a_sweep, as_a_map, filled, rescan, single, merged, boxed, finish
del official, groups, datasets

train_cfg = dict(max_iters=700, val_interval=500)
optim_wrapper = dict(optimizer=dict(lr=0.0013), clip_grad=dict(max_norm=5))
param_scheduler = [dict(type="OneCycleLR", eta_max=0.0013, pct_start=0.05, by_epoch=False)]
custom_hooks = [
    dict(type="EMAHook", momentum=0.005, update_buffers=True),
    dict(type="FrozenStatisticsHook"),
    dict(type="ClassWeightsHook", weights=dict(sidewalk=2.5)),
]
losses = [dict(type="PointCrossEntropy"), dict(type="PointLovasz", loss_weight=0.7)]
model = dict(decode_head=dict(losses=losses))
default_hooks = dict(checkpoint=dict(interval=500))
