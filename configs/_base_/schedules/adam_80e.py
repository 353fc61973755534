# RPVNet's recipe for nuScenes and for every ablation.
total_batch_size = 40
train_cfg = dict(by_epoch=True, max_epochs=80, val_interval=1)
optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="Adam", lr=0.003))
param_scheduler = [dict(type="CosineAnnealingLR", convert_to_iter_based=True)]
