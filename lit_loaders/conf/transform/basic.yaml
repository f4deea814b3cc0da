# @package data
# The classic ImageNet recipe, with its settings open to overrides.
train_transform:
  _target_: lit_loaders.TrainCrop
  scale: [0.08, 1.0]
  ratio: [0.75, 1.3333333333333333]
  flip: 0.5
  interpolation: bilinear
eval_transform:
  _target_: lit_loaders.EvalCrop
  fraction: 0.875
  interpolation: bilinear
