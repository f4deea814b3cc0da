defaults:
  - _self_
  - model: classifier
  - trainer: default
  - data: demo
  - transform: null
  - workers: null

seed: 0
# A checkpoint to resume from.
ckpt_path: null

hydra:
  job:
    name: train
    chdir: false
