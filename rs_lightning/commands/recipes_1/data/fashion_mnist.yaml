# @package _global_
defaults:
  - override /backbone: cnn

data:
  name: fashion_mnist
  _target_: rs_lightning.data.vision.read_vision
  dataset: FashionMNIST
  root: datasets
  standardize: true
  shift: 1
  flip: true

epochs: 15
