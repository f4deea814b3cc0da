# MNIST, downloaded to data.root.
defaults:
  - image_data_module
  - _self_

_target_: lit_loaders.MNISTDataModule
root: data
download: true
image_size: 28
mean: 0.1307
std: 0.3081
decode:
  channels: 1
