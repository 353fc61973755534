# The starter model's second stage: a short run that adds beams denser than SemanticKITTI's.
_base_ = ["rpvnet-tiny.py"]
load_from = "work_dirs/rpvnet-tiny/iter_5000.pth"

train_pipeline = (
    _base_.train_pipeline[:3] + [dict(type="RandomBeamFill")] + _base_.train_pipeline[3:]
)
train_dataloader = dict(batch_size=2, dataset=dict(pipeline=train_pipeline))

train_cfg = dict(max_iters=800, val_interval=800)
param_scheduler = [dict(type="OneCycleLR", eta_max=0.001, pct_start=0.1, by_epoch=False)]
