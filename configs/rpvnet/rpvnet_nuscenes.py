# The paper's nuScenes model. Written for 8 GPUs with 5 scans each.
_base_ = [
    "../_base_/models/rpvnet.py",
    "../_base_/datasets/nuscenes.py",
    "../_base_/schedules/adam_80e.py",
    "../_base_/default_runtime.py",
]
model = dict(taxonomy="nuscenes", sensor="nuscenes")
train_dataloader = dict(batch_size=5)
