# Trains on the labels of `rpvnet curate data/semantickitti --out data/curated/semantickitti`, and
# validates on the data set's own.
_base_ = [
    "../_base_/models/lang3dseg.py",
    "../_base_/datasets/semantickitti.py",
    "../_base_/schedules/one_cycle_50e.py",
    "../_base_/default_runtime.py",
]

train_pipeline = [
    dict(type="LoadScan"),
    dict(type="RandomPose", flip=0.5, scale=(0.9, 1.1)),
    dict(type="PackScan"),
]
train_dataloader = dict(
    batch_size=2, dataset=dict(label_root="data/curated/semantickitti", pipeline=train_pipeline)
)
custom_hooks = [dict(type="ClassWeightsHook")]

total_batch_size = 16
amp = True  # on a GPU, torch's flash attention needs 16 bits
