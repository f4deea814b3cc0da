# data.root is a file that `lit-loaders pack` wrote.
defaults:
  - image_data_module
  - _self_
