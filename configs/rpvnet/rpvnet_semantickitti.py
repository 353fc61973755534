# The paper's leaderboard model. Written for 2 GPUs with 6 scans each.
_base_ = [
    "../_base_/models/rpvnet.py",
    "../_base_/datasets/semantickitti.py",
    "../_base_/schedules/sgd_60e.py",
    "../_base_/default_runtime.py",
]
train_pipeline = [
    dict(type="LoadScan"),
    dict(type="InstanceCutMix"),
    dict(type="RandomPose"),
    dict(type="PackScan"),
]
train_dataloader = dict(batch_size=6, dataset=dict(pipeline=train_pipeline))
custom_hooks = [dict(type="InstanceCutMixHook", last_epochs=10)]
