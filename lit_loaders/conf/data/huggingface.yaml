# data.root is a folder of Parquet files, or one that save_to_disk wrote.
defaults:
  - image_data_module
  - _self_
