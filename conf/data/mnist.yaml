# @package _global_
defaults:
  - override /backbone: cnn

data:
  name: mnist
  _target_: rs_lightning.data.vision.read_vision
  dataset: MNIST
  root: datasets
  standardize: true
  shift: 2
  flip: false

epochs: 12
