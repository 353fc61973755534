# Trains on the labels of `rpvnet curate data/nuscenes --out data/curated/nuscenes`, and validates
# on the data set's own.
_base_ = [
    "../_base_/models/lang3dseg.py",
    "../_base_/datasets/nuscenes.py",
    "../_base_/schedules/one_cycle_50e.py",
    "../_base_/default_runtime.py",
]

model = dict(taxonomy="nuscenes", sensor="nuscenes")
train_pipeline = [
    dict(type="LoadScan"),
    dict(type="RandomPose", flip=0.5, scale=(0.9, 1.1)),
    dict(type="PackScan"),
]
train_dataloader = dict(
    batch_size=3, dataset=dict(label_root="data/curated/nuscenes", pipeline=train_pipeline)
)
custom_hooks = [dict(type="ClassWeightsHook")]
total_batch_size = 12
amp = True  # on a GPU, torch's flash attention needs 16 bits
submission_meta = dict(use_external=True)  # the mask and text models
