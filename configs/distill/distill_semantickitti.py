# The full method. Set a teacher to None to drop it.
_base_ = ["./cylinder3d_semantickitti.py"]

model = dict(
    _delete_=True,
    type="Distiller",
    taxonomy="semantickitti",
    sensor="semantickitti",
    student=_base_.model,
    # `pretrained` may also be a local file.
    image_teacher=dict(type="ImageEncoder", name="resnet34.a1_in1k", pretrained=True),
    sequence_teacher=dict(
        type="SerializedTransformer",
        widths=(32, 64, 128, 256, 512, 256, 128, 64, 64),
        depths=(2, 2, 2, 6, 2, 2, 2, 2, 2),
        voxel_size=0.05,
        pooling=dict(type="DynamicGridPool"),
        recompute=True,  # less memory, for a second pass through the blocks
    ),
    scales=4,
    width=64,
    alpha=0.05,
)

train_pipeline = [
    dict(type="LoadScan", cameras=True),
    dict(type="RandomPose", flip=0.5),
    dict(type="LoadImages"),
    dict(type="RandomImageCrop", size=(480, 320)),
    dict(type="RandomImageFlip"),
    dict(type="RandomImageColour"),
    dict(type="PackScanWithImages"),
]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
# As in Point Transformer V3's own recipe.
optim_wrapper = dict(constructor="ScaledRates", paramwise_cfg={"sequence.blocks": 0.1})
