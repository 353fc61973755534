# Trains on the labels of `rpvnet curate --config lang3dseg_projection-only`.
_base_ = ["../../../configs/lang3dseg/lang3dseg_semantickitti.py"]
train_dataloader = dict(dataset=dict(label_root="data/curated/semantickitti_projection-only"))
