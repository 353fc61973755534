Collections:
  - Name: RPVNet
    Metadata:
      Architecture: [RPVNet]
    Paper: "RPVNet: A Deep and Efficient Range-Point-Voxel Fusion Network for LiDAR Point Cloud Segmentation"
    README: projects/RPVNet/README.md

Models:
  - Name: rpvnet-tiny
    In Collection: RPVNet
    Config: configs/rpvnet/rpvnet-tiny.py
    Weights: weights/rpvnet-tiny.safetensors
    Metadata:
      Training Data: SemanticKITTI (37 scans), and 354 model-labelled scans of KITTI, nuScenes, Astyx HiRes2019 and Argoverse 2
      SHA256: 7b66761a3301897c9ad96d52515227003a3e05d4e76182401163e7a8ab35af86
  - Name: rpvnet_semantickitti
    In Collection: RPVNet
    Config: configs/rpvnet/rpvnet_semantickitti.py
    Metadata:
      Training Data: SemanticKITTI
  - Name: rpvnet-10cm_semantickitti
    In Collection: RPVNet
    Config: configs/rpvnet/rpvnet-10cm_semantickitti.py
    Metadata:
      Training Data: SemanticKITTI
  - Name: rpvnet_adam_semantickitti
    In Collection: RPVNet
    Config: configs/rpvnet/rpvnet_adam_semantickitti.py
    Metadata:
      Training Data: SemanticKITTI
  - Name: rpvnet_modern_semantickitti
    In Collection: RPVNet
    Config: configs/rpvnet/rpvnet_modern_semantickitti.py
    Metadata:
      Training Data: SemanticKITTI
  - Name: rpvnet_1gpu_semantickitti
    In Collection: RPVNet
    Config: configs/rpvnet/rpvnet_1gpu_semantickitti.py
    Metadata:
      Training Data: SemanticKITTI
  - Name: rpvnet_trainval_semantickitti
    In Collection: RPVNet
    Config: configs/rpvnet/rpvnet_trainval_semantickitti.py
    Metadata:
      Training Data: SemanticKITTI
  - Name: rpvnet_multiscan_semantickitti
    In Collection: RPVNet
    Config: configs/rpvnet/rpvnet_multiscan_semantickitti.py
    Metadata:
      Training Data: SemanticKITTI
  - Name: rpvnet_nuscenes
    In Collection: RPVNet
    Config: configs/rpvnet/rpvnet_nuscenes.py
    Metadata:
      Training Data: nuScenes
  - Name: rpvnet_modern_nuscenes
    In Collection: RPVNet
    Config: configs/rpvnet/rpvnet_modern_nuscenes.py
    Metadata:
      Training Data: nuScenes
  - Name: rpvnet_trainval_nuscenes
    In Collection: RPVNet
    Config: configs/rpvnet/rpvnet_trainval_nuscenes.py
    Metadata:
      Training Data: nuScenes
  - Name: rpvnet_semanticposs
    In Collection: RPVNet
    Config: configs/rpvnet/rpvnet_semanticposs.py
    Metadata:
      Training Data: SemanticPOSS
  - Name: rpvnet_rellis3d
    In Collection: RPVNet
    Config: configs/rpvnet/rpvnet_rellis3d.py
    Metadata:
      Training Data: RELLIS-3D
  - Name: rpvnet_goose
    In Collection: RPVNet
    Config: configs/rpvnet/rpvnet_goose.py
    Metadata:
      Training Data: GOOSE
