# cylinder3d-tiny with both teachers.
_base_ = ["./distill-tiny-image.py"]

model = dict(
    sequence_teacher=dict(
        type="SerializedTransformer",
        widths=(32, 48, 64, 96, 64, 48, 32),
        depths=(1, 1, 1, 1, 1, 1, 1),
        voxel_size=0.1,
        pooling=dict(type="DynamicGridPool"),
        patch_size=128,
        drop_path=0.0,
        stem_size=3,
        inputs=("z", "intensity", "log_depth"),
    )
)
