# Ablation: without the occlusion depth test.
steps:
  - type: ProjectMasks
  - type: PaintByPriority
  - type: VoteLabels
  - type: RefineGround
  - type: CompleteLabels
