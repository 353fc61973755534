# Ablation: without label completion.
steps:
  - type: ProjectMasks
  - type: PaintByPriority
  - {type: CutAtDepthGap, max_gap: 2.5}
  - type: VoteLabels
  - type: RefineGround
