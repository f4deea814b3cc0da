# MNIST, downloaded to data.root. While image_size, mean and std are null, they are this data set's own.
defaults:
  - image_data_module
  - _self_

_target_: lit_loaders.MNISTDataModule
root: data
download: true
decode:
  channels: 1
