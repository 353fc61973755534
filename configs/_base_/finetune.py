# The recipe of `rpvnet train WEIGHTS`. The weights give the model, and --data-root the data.
_base_ = ["./datasets/semantickitti.py", "./by_iteration.py"]

train_pipeline = [dict(type="LoadScan"), dict(type="RandomPose", flip=0.5), dict(type="PackScan")]
train_dataloader = dict(
    batch_size=2, sampler=dict(type="InfiniteSampler"), dataset=dict(pipeline=train_pipeline)
)

train_cfg = dict(by_epoch=False, max_iters=1000, val_interval=250)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=0.001, weight_decay=0.05),
    clip_grad=dict(max_norm=10),
)
param_scheduler = [dict(type="OneCycleLR", eta_max=0.001, pct_start=0.1, by_epoch=False)]
default_hooks = dict(checkpoint=dict(interval=250), keep=dict(type="KeepKnowledgeHook"))
