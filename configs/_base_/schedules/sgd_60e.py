# RPVNet's leaderboard recipe. The paper gives the batch, rate, epochs and cosine decay;
# the momentum, weight decay and warm-up are our choice.
total_batch_size = 12
train_cfg = dict(by_epoch=True, max_epochs=60, val_interval=1)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="SGD", lr=0.24, momentum=0.9, nesterov=True, weight_decay=1e-4),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.002, by_epoch=False, end=500),
    dict(type="CosineAnnealingLR", convert_to_iter_based=True),
]
