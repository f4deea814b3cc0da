# These groups come from the installed package.
defaults:
  - data: folder
  - workers: laptop
  - trainer: default
  - _self_

data:
  _target_: subclass.Birds
  batch_size: 16
