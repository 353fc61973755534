# Table 7's last row.
_base_ = ["../../../../configs/rpvnet/rpvnet_adam_semantickitti.py"]
train_pipeline = [
    dict(type="LoadScan"),
    dict(type="InstanceCutMix"),
    dict(type="RandomPose"),
    dict(type="PackScan"),
]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
custom_hooks = [dict(type="InstanceCutMixHook", last_epochs=10)]
