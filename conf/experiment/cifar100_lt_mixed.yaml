# @package _global_
# cifar100_lt with strong weight decay, mixup and CutMix. cifar100_lt_retrained is its second stage.
defaults:
  - override /data: cifar100
  - override /backbone: resnet32
  - override /optimizer: sgd
  - override /scheduler: cosine

calibrate: false
imbalance: 100
batch_size: 128
epochs: 200
lr: 0.02
monitor: null

data:
  val_fraction: 0
  shift: 4
  flip: true
  mixup: 1.0
  cutmix: 1.0

optimizer:
  momentum: 0.9
  weight_decay: 0.005
