# data.root is an LMDB of encoded images.
defaults:
  - image_data_module
  - _self_

train:
  _target_: lit_loaders.LmdbSource
  path: ${..root}
  key_pattern: null
  manifest: null
  decode: null
  as_names: false
