# data.root holds train, valid and test folders, or just class folders.
defaults:
  - image_data_module
  - _self_
