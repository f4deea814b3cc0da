# @package data
# Leaves cores and memory for other programs.
num_workers:
  train: 2
  valid: 1
  test: 1
  predict: 1
pool:
  look_ahead: 2
