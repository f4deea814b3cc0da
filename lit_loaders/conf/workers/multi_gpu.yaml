# @package data
# Several GPUs on a node: each rank takes its share of the cores.
num_workers:
  train: auto
  valid: auto
  test: auto
  predict: auto
