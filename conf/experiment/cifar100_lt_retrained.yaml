# @package _global_
# A new last layer for a finished run of cifar100_lt or cifar100_lt_mixed, on the same images. Give backbone.run=RUN_DIR.
defaults:
  - override /data: cifar100
  - override /backbone: retrained

calibrate: false
imbalance: 100
epochs: 10
monitor: null

data:
  val_fraction: 0
