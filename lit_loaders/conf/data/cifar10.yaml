# CIFAR-10, downloaded to data.root.
defaults:
  - image_data_module
  - _self_

_target_: lit_loaders.CIFAR10DataModule
root: data
download: true
image_size: 32
mean: [0.4914, 0.4822, 0.4465]
std: [0.2470, 0.2435, 0.2616]
