# @package _global_
data:
  name: arrays
  _target_: rs_lightning.data.arrays.read_arrays
  path: ???
  group: null # the array with each training example's group, for data.batches=group
  standardize: true
