# CIFAR-100, downloaded to data.root.
defaults:
  - image_data_module
  - _self_

_target_: lit_loaders.CIFAR100DataModule
root: data
download: true
image_size: 32
mean: [0.5071, 0.4865, 0.4409]
std: [0.2673, 0.2564, 0.2762]
