# data.name is a class in torchvision.datasets, such as Food101. data.options holds its further arguments.
defaults:
  - image_data_module
  - _self_

_target_: lit_loaders.datamodules.torchvision_sets.TorchvisionDataModule
root: data
name: ???
download: false
options: {}
