# The second stage, after add_road_users.py. People's labels count three times as much as before,
# and merged clouds also come as windows of a tile, whose middle need not lie on the road.
_base_ = ["./rpvnet-tiny_starter.py"]
load_from = "work_dirs/rpvnet-tiny_starter/iter_700.pth"

first = _base_.train_dataloader.dataset.datasets  # noqa: F821
single, merged = first[0].dataset, first[1].dataset
load, cast, merge, pave, _, *finish = merged.pipeline
window = [
    dict(type="RandomThinning", size=(0.08, 0.14), max_points=70_000),
    dict(type="RandomPose", shift=25, scale=(1, 1)),
    *finish,
]
merged_window = [load, cast, merge, pave, *window]
filled_window = [load, pave, cast, dict(type="FillBetweenBeams"), *window]
added = [
    (dict(single, split=[0, 1, 2, 4, 5, 6, 7, 10, 20]), 8),
    (dict(merged, pipeline=merged_window), 6),
    (dict(merged, split=[32, 33, 34], pipeline=merged_window), 1),
    (dict(single, pipeline=filled_window), 1),
]
datasets = [*first, *(dict(type="RepeatDataset", dataset=d, times=times) for d, times in added)]
train_dataloader = dict(dataset=dict(datasets=datasets))
del first, single, merged, load, cast, merge, pave, _, finish, window, added, datasets
del merged_window, filled_window

train_cfg = dict(max_iters=2400)
param_scheduler = [dict(type="OneCycleLR", eta_max=0.0012, pct_start=0.05, by_epoch=False)]
custom_hooks = [
    dict(type="EMAHook", momentum=0.005, update_buffers=True),
    dict(type="FrozenStatisticsHook"),
    dict(type="ClassWeightsHook", weights=dict(sidewalk=1.8)),
]
losses = [dict(type="PointCrossEntropy"), dict(type="PointLovasz", loss_weight=0.5)]
model = dict(decode_head=dict(losses=losses))
