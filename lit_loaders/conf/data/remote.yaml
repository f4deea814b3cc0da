# data.root is an fsspec URL, such as s3://bucket/pets. For large data, add data.sampling=blocks and data.cache=stream.
defaults:
  - image_data_module
  - _self_

storage_options: {}
