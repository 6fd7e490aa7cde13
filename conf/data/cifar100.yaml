# @package _global_
defaults:
  - override /backbone: cnn

data:
  name: cifar100
  _target_: rs_lightning.data.vision.read_vision
  dataset: CIFAR100
  root: datasets
  standardize: true
  shift: 4
  flip: true

epochs: 30
