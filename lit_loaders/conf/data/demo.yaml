# Four kinds of shape, drawn as JPEGs on first use.
defaults:
  - image_data_module
  - _self_

_target_: lit_loaders.datamodules.demo.ShapesDataModule
root: outputs/demo_shapes
batch_size: 32
image_size: 32
train_transform:
  _target_: lit_loaders.TrainCrop
  scale: [0.6, 1.0]
  ratio: [0.95, 1.05]
