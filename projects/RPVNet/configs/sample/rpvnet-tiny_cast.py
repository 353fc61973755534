_base_ = "rpvnet-tiny_rpv.py"
train_pipeline = [
    dict(type="LoadScan"),
    dict(type="CastObjects"),
    dict(type="RandomPose"),
    dict(type="PackScan"),
]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
