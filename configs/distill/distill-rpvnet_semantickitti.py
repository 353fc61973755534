# The same teachers, with RPVNet as their student.
_base_ = ["./distill_semantickitti.py"]

model = dict(
    student=dict(
        _delete_=True,
        type="RPVNet",
        backbone=dict(
            voxel=dict(type="VoxelBranch", widths=(32, 64, 128, 256, 256, 128, 128, 64, 32)),
            range=dict(
                type="RangeBranch",
                widths=(32, 64, 128, 256, 256, 128, 128, 64, 32),
                size=(64, 2048),
            ),
            point=dict(type="PointBranch", widths=(32, 256, 128, 32)),
        ),
        neck=dict(type="GatedFusion"),
        decode_head=dict(
            type="PointHead", losses=[dict(type="PointCrossEntropy"), dict(type="PointLovasz")]
        ),
    )
)
