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
    Weights: weights/lang3dseg-tiny.safetensors
    Metadata:
      SHA256: fc6bf21515f15035bbc2eab49a8a6abe6cef8cd9e9aaaab036f9d1f3279e6664
      Training Data: SemanticKITTI
