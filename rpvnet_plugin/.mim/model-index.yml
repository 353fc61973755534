Import:
  - configs/rpvnet/metafile.yml
