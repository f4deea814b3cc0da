# Fashion-MNIST, downloaded to data.root.
defaults:
  - image_data_module
  - _self_

_target_: lit_loaders.FashionMNISTDataModule
root: data
download: true
image_size: 28
mean: 0.2860
std: 0.3530
decode:
  channels: 1
