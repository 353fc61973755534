# Ablation: each point takes the label of its pixel.
steps:
  - type: ProjectMasks
  - type: PaintByPriority
  - type: VoteLabels
