Import:
  - configs/rpvnet/metafile.yml
  - configs/lang3dseg/metafile.yml
  - configs/distill/metafile.yml
