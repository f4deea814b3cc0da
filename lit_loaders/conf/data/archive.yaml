# data.root is a zip or tar of class folders, or a pattern of WebDataset shards.
defaults:
  - image_data_module
  - _self_

train:
  _target_: lit_loaders.ArchiveSource
  paths: ${..root}
  image: null
  label: null
  as_names: false
  storage_options: ${..storage_options}
