# data.root is an fsspec URL, such as s3://bucket/pets.
defaults:
  - image_data_module
  - _self_

storage_options: {}
