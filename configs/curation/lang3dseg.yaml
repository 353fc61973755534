# Lang3DSeg's curation, with a depth cut that stray points and the road cannot mislead.
steps:
  - type: ProjectMasks
  - type: PaintByPriority
  - {type: CutAtDepthGap, max_gap: 2.5}
  - type: VoteLabels
  - type: RefineGround
  - type: CompleteLabels
