# The base of the paper's ablations: Adam, and no CutMix. Written for 8 GPUs with 5 scans each.
_base_ = [
    "../_base_/models/rpvnet.py",
    "../_base_/datasets/semantickitti.py",
    "../_base_/schedules/adam_80e.py",
    "../_base_/default_runtime.py",
]
train_dataloader = dict(batch_size=5)
