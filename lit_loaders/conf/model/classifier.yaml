# Saved configs have this name. `_compat.py` maps it to the class in `classifier/module.py`.
_target_: lit_loaders.cli.classifier.Classifier
# A torchvision model, or timm/NAME.
name: resnet18
pretrained: false
lr: 0.002
weight_decay: 0.05
label_smoothing: 0.0
