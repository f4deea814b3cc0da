# Two .npy files: uint8 images, and their labels.
defaults:
  - image_data_module
  - _self_

train:
  _target_: lit_loaders.ArraySource
  images: ???
  labels: ???
  classes: null
