# data.root holds ImageNet's train and val folders.
defaults:
  - image_data_module
  - _self_

_target_: lit_loaders.ImageNetDataModule
valid_labels: null
