Collections:
  - Name: RPVNet
    Metadata:
      Architecture: [RPVNet]
    Paper:
      Title: "RPVNet: A Deep and Efficient Range-Point-Voxel Fusion Network for LiDAR Point Cloud Segmentation"
    README: projects/RPVNet/README.md

Models:
  - Name: rpvnet_semantickitti
    In Collection: RPVNet
    Config: configs/rpvnet/rpvnet_semantickitti.py
    Metadata:
      Training Data: SemanticKITTI
