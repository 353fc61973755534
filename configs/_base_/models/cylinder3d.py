model = dict(
    type="CylinderNet",
    taxonomy="semantickitti",
    sensor="semantickitti",
    voxel_encoder=dict(
        type="CylinderEncoder",
        widths=(64, 128, 256, 256),
        shape=(480, 360, 32),
        radius=50.0,
        height=(-4.0, 2.0),
    ),
    backbone=dict(type="AsymmetricUNet", widths=(32, 64, 128, 256, 512)),
    decode_head=dict(
        type="RefinementHead",
        widths=(128,),
        losses=[dict(type="PointCrossEntropy"), dict(type="PointLovasz")],
    ),
)
