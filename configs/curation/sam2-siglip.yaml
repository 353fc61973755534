# For masks that overlap and are unsure of their class: check them by geometry, then vote.
steps:
  - type: ProjectMasks
  - type: CheckShapes
  - {type: CutAtDepthGap, max_gap: 1.0}
  - {type: VoteLabels, min_share: 0.4}
  - type: RefineGround
  - type: CompleteLabels
