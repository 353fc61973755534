# cylinder3d-tiny with the image teacher.
_base_ = ["./cylinder3d-tiny.py"]

model = dict(
    _delete_=True,
    type="Distiller",
    taxonomy="semantickitti",
    sensor="semantickitti",
    student=_base_.model,
    image_teacher=dict(type="ImageEncoder", name="resnet34.a1_in1k", pretrained=True),
    scales=2,
    width=32,
    patch_size=64,
    alpha=1.0,  # in so short a run, 0.05 leaves the KL terms too small to matter
)

train_pipeline = _base_.train_pipeline[:-1] + [
    dict(type="LoadImages"),
    dict(type="RandomImageCrop", size=(960, 256)),
    dict(type="RandomImageFlip"),
    dict(type="RandomImageColour"),
    dict(type="PackScanWithImages"),
]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
