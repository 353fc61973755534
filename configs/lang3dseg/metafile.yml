Collections:
  - Name: Lang3DSeg
    Metadata:
      Architecture: [Point Transformer V3]
    Paper:
      Title: "Lang3DSeg: Annotation-Free Open-Vocabulary 3D Segmentation with Point Transformers"
      URL: https://arxiv.org/abs/2610.00855
    README: projects/Lang3DSeg/README.md

Models:
  - Name: lang3dseg_semantickitti
    In Collection: Lang3DSeg
    Config: configs/lang3dseg/lang3dseg_semantickitti.py
    Metadata:
      Training Data: SemanticKITTI
  - Name: lang3dseg_nuscenes
    In Collection: Lang3DSeg
    Config: configs/lang3dseg/lang3dseg_nuscenes.py
    Metadata:
      Training Data: nuScenes
  - Name: lang3dseg-tiny
    In Collection: Lang3DSeg
    Config: configs/lang3dseg/lang3dseg-tiny.py
    Metadata:
      Training Data: SemanticKITTI
