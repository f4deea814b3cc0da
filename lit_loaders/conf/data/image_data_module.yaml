# Every argument of ImageDataModule, at its default. The other data configs build on this one.
_target_: lit_loaders.ImageDataModule
_convert_: all
root: null
train: null
valid: null
test: null
predict: null
classes: null
batch_size: 64
drop_last: true
image_size: 224
train_size: null
num_workers:
  train: auto
  valid: auto
  test: auto
  predict: auto
persistent_workers: true
pin_memory: true
train_transform: null
eval_transform: null
batch_transform: null
normalize: true
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
device: auto
valid_fraction: 0.1
split_seed: 0
fold: null
num_folds: 5
groups: null
sampling: shuffle
seed: null
strict_resume: true
on_error: raise
skip_budget: 0.5
timeout: 120
cache: null
collate_fn: null
worker_init_fn: null
decode:
  channels: 3
  exif_orientation: true
  value_range: null
  max_pixels: 150000000
pool:
  start_method: null
  look_ahead: null
  look_ahead_bytes: 1073741824
shard: null
storage_options: null
