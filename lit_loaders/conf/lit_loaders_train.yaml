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
# The metric for best.ckpt and early stopping: val_acc or val_loss. By default it is val_acc, or val_loss for multi-label data.
monitor: null
# Stops after this many validations without improvement.
early_stopping: null
# csv, tensorboard, a list of both, or null.
logger: csv

hydra:
  job:
    name: train
    chdir: false
  job_logging:
    # These would log each step of a download of weights.
    loggers:
      timm:
        level: WARNING
      httpx:
        level: WARNING
      httpx2:
        level: WARNING
