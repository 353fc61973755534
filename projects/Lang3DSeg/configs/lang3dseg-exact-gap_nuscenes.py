# Trains on the labels of `rpvnet curate --config lang3dseg_exact-gap`.
_base_ = ["../../../configs/lang3dseg/lang3dseg_nuscenes.py"]
train_dataloader = dict(dataset=dict(label_root="data/curated/nuscenes_exact-gap"))
