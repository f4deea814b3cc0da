# A table of files and labels. Its split column, if it has one, also gives valid and test.
defaults:
  - image_data_module
  - _self_

train:
  _target_: lit_loaders.ManifestSource
  manifest: ${..root}
  images: null
  path: null
  label: null
  split: null
  group: null
  fold: null
  separator: null
  as_names: false
  replace: null
  sheet: null
  encoding: null
  storage_options: ${..storage_options}
