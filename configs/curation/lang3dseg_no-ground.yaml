# Ablation: without ground-plane refinement.
steps:
  - type: ProjectMasks
  - type: PaintByPriority
  - {type: CutAtDepthGap, max_gap: 2.5}
  - type: VoteLabels
  - type: CompleteLabels
