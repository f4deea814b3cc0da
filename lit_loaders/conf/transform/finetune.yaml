# @package data
# Gentle crops and colour changes, for pretrained weights and little data.
train_transform:
  _target_: lit_loaders.TrainCrop
  scale: [0.5, 1.0]
  flip: 0.5
  then:
    _target_: torchvision.transforms.ColorJitter
    brightness: 0.2
    contrast: 0.2
    saturation: 0.2
