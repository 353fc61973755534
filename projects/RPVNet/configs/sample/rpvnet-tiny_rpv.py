# A short run of the starter model's recipe, for comparing views on a few scans.
_base_ = "../../../../configs/rpvnet/rpvnet-tiny.py"
train_cfg = dict(max_iters=1500)
