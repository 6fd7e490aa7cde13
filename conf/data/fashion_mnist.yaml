# @package _global_
defaults:
  - override /backbone: cnn
  - override /optimizer: adamw_strong

data:
  name: fashion_mnist
  _target_: rs_lightning.data.vision.read_vision
  dataset: FashionMNIST
  root: datasets
  standardize: true
  shift: 1
  flip: true

epochs: 25
monitor: null # at 100:1, a few rare rows would choose the epoch
