# For a submission: trains on the validation split too, so there is nothing to validate on.
_base_ = ["rpvnet_nuscenes.py"]
train_dataloader = dict(dataset=dict(split="trainval"))
val_dataloader = val_evaluator = val_cfg = None
