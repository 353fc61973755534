# The starter model on your own scans: give --data-root and --classes (docs/own-data.md).
_base_ = ["rpvnet-tiny.py"]
load_from = "rpvnet-tiny"

train_pipeline = [dict(type="LoadScan"), dict(type="RandomPose", flip=0.5), dict(type="PackScan")]
train_dataloader = dict(batch_size=2, dataset=dict(pipeline=train_pipeline))

train_cfg = dict(max_iters=1000, val_interval=250)
param_scheduler = [dict(type="OneCycleLR", eta_max=0.003, pct_start=0.1, by_epoch=False)]
default_hooks = dict(checkpoint=dict(interval=250), keep=dict(type="KeepKnowledgeHook"))
