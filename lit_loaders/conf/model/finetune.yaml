defaults:
  - classifier
  - _self_

pretrained: true
lr: 0.0005
