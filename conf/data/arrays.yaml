# @package _global_
data:
  name: arrays
  _target_: rs_lightning.data.arrays.read_arrays
  path: ???
  group: null # the array with each example's group, which is held out whole; head=grouped learns from it
  day_first: null # whether 01/02/2024 in data.split_time is in February; null goes by the other dates
  standardize: true
  similar_labels: refuse # labels that differ only in case or spacing: refuse, merge or keep
  trust_labels: false # true: they are classes, even if they look continuous or like lists

calibrate: true
epochs: auto # 20, or up to 150 where that gives under 1,000 steps
