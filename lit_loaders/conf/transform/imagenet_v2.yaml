# @package data
# The data side of the recipe behind torchvision's IMAGENET1K_V2 weights.
image_size: 224
train_size: 176
train_transform:
  _target_: lit_loaders.TrainCrop
  then:
    _target_: torchvision.transforms.TrivialAugmentWide
    interpolation:
      _target_: torchvision.transforms.InterpolationMode
      _args_: [bilinear]
eval_transform:
  _target_: lit_loaders.EvalCrop
  resize: 232
batch_transform:
  mixup: 0.2
  cutmix: 1.0
  erase: 0.1
sampling:
  repeats: 4
