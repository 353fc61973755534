# The second stage, after add_road_users.py. People's labels count three times as much as before.
_base_ = ["./rpvnet-tiny_starter.py"]
load_from = "work_dirs/rpvnet-tiny_starter/iter_700.pth"

first = _base_.train_dataloader.dataset.datasets  # noqa: F821
true_scans = dict(
    first[0], times=8, dataset=dict(first[0].dataset, split=[0, 1, 2, 4, 5, 6, 7, 10, 20])
)
train_dataloader = dict(dataset=dict(datasets=[*first, true_scans]))
del first, true_scans

train_cfg = dict(max_iters=2000)
param_scheduler = [dict(type="OneCycleLR", eta_max=0.0012, pct_start=0.05, by_epoch=False)]
custom_hooks = [
    dict(type="EMAHook", momentum=0.005, update_buffers=True),
    dict(type="FrozenStatisticsHook"),
    dict(type="ClassWeightsHook", weights=dict(sidewalk=1.8)),
]
losses = [dict(type="PointCrossEntropy"), dict(type="PointLovasz", loss_weight=0.5)]
model = dict(decode_head=dict(losses=losses))
