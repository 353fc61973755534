# A shorter recipe for any model. It sets no total batch, so `batch_size` is taken as written.
train_cfg = dict(by_epoch=True, max_epochs=36, val_interval=1)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=0.002, weight_decay=0.01),
    clip_grad=dict(max_norm=10),
)
param_scheduler = [dict(type="CosineAnnealingLR", convert_to_iter_based=True)]
