# @package data
# One GPU on a workstation of 8 or more cores.
num_workers:
  train: 8
  valid: 4
  test: 4
  predict: 4
