# Point Transformer V3, with a logit head and an embedding head.
model = dict(
    type="Lang3DSeg",
    taxonomy="semantickitti",
    sensor="semantickitti",
    backbone=dict(
        type="SerializedTransformer",
        widths=(32, 64, 128, 256, 512, 256, 128, 64, 64),
        depths=(2, 2, 2, 6, 2, 2, 2, 2, 2),
        voxel_size=0.05,
        patch_size=1024,
        pooling=dict(type="GridPool"),
        drop_path=0.3,
    ),
    decode_head=dict(
        type="LanguageHead",
        # Any CLIP-like model's name or folder, or a file from `rpvnet anchors`.
        text_anchors="openai/clip-vit-base-patch32",
        losses=[dict(type="PointCrossEntropy"), dict(type="PointLovasz")],
        cosine_weight=0.1,
    ),
)
