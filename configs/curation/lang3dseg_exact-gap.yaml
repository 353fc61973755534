# The paper's exact rule: a mask ends at its first gap, even after a single point.
steps:
  - type: ProjectMasks
  - type: PaintByPriority
  - {type: CutAtDepthGap, max_gap: 2.5, stray_share: 0, ground: 0}
  - type: VoteLabels
  - type: RefineGround
  - type: CompleteLabels
