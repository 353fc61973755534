# The modern recipe, cut down for one GPU: two scans a step, and 15 epochs.
_base_ = ["rpvnet_modern_semantickitti.py"]
train_dataloader = dict(batch_size=2)
total_batch_size = 2
optim_wrapper = dict(optimizer=dict(lr=0.001))
train_cfg = dict(max_epochs=15)
