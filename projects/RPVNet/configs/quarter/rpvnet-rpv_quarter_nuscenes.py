# Table 4: all three views, trained on every fourth scan.
_base_ = ["../../../../configs/rpvnet/rpvnet_nuscenes.py"]
train_dataloader = dict(dataset=dict(every=4))
