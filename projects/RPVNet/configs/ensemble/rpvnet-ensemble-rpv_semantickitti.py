# Table 6: the summed softmax of single-view models. Train those first, then test this config
# with no checkpoint.
_base_ = ["../../../../configs/rpvnet/rpvnet_adam_semantickitti.py"]


def member(model, letter, view):
    checkpoint = f"work_dirs/rpvnet-{letter}_semantickitti/epoch_80.pth"
    backbone = {key: branch if key == view else None for key, branch in model["backbone"].items()}
    return dict(model, backbone=backbone, init_cfg=dict(type="Pretrained", checkpoint=checkpoint))


members = [member(_base_.model, *view) for view in zip("rpv", ("range", "point", "voxel"))]
model = dict(_delete_=True, type="SoftmaxEnsemble", members=members)
