# The paper's network. Set a view to None to drop it.
model = dict(
    type="RPVNet",
    taxonomy="semantickitti",
    sensor="semantickitti",
    backbone=dict(
        voxel=dict(
            type="VoxelBranch",
            widths=(32, 64, 128, 256, 256, 128, 128, 64, 32),
            voxel_size=0.05,
            max_voxels=84000,
        ),
        range=dict(
            type="RangeBranch",
            widths=(32, 64, 128, 256, 256, 128, 128, 64, 32),
            size=(64, 2048),
        ),
        point=dict(type="PointBranch", widths=(32, 256, 128, 32)),
    ),
    neck=dict(type="GatedFusion"),
    decode_head=dict(type="PointHead", losses=[dict(type="PointCrossEntropy")]),
)
