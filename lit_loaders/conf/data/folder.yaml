# data.root is a download: a folder or an archive of splits, class folders or label files.
defaults:
  - image_data_module
  - _self_
