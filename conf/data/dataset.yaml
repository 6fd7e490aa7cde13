# @package _global_
data:
  name: dataset
  _target_: rs_lightning.data.datasets.read_datasets
  # Each builds a Dataset of (tensor, label). Add its arguments as in +data.train.root=photos.
  train:
    _target_: ???
  val:
    _target_: null # null holds rows of train out
  test:
    _target_: null

calibrate: true
epochs: auto # 20, or up to 150 where that gives under 1,000 steps
