# @package _global_
# The long-tail literature's CIFAR-10 recipe: ResNet-32, no validation split, and the last epoch's weights.
defaults:
  - override /data: cifar10
  - override /backbone: resnet32
  - override /optimizer: sgd
  - override /scheduler: drops

calibrate: false
imbalance: 100
batch_size: 128
epochs: 200
lr: 0.1
monitor: null

data:
  val_fraction: 0
  shift: 4
  flip: true

optimizer:
  momentum: 0.9
  weight_decay: 0.0002

scheduler:
  warmup: 0.025 # 5 epochs
  at: [0.8, 0.9] # epochs 160 and 180
  gamma: 0.01
