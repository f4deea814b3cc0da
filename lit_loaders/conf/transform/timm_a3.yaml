# @package data
# The data side of recipe A3 of "ResNet strikes back", with torchvision's RandAugment in place of timm's.
image_size: 224
train_size: 160
train_transform:
  _target_: lit_loaders.TrainCrop
  interpolation: bicubic
  then:
    _target_: torchvision.transforms.RandAugment
    # timm draws two operations and applies each half of the time; its magnitude of 6 is out of 10.
    num_ops: 1
    magnitude: 18
    interpolation:
      _target_: torchvision.transforms.InterpolationMode
      _args_: [bilinear]
eval_transform:
  _target_: lit_loaders.EvalCrop
  fraction: 0.95
  interpolation: bicubic
batch_transform:
  mixup: 0.1
  cutmix: 1.0
