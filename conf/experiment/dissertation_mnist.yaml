# @package _global_
# MNIST by Benford's law, from Coatney (2020), Tables 5.7 to 5.9. See docs/results/reproduction.md.
defaults:
  - override /data: mnist
  - override /backbone: dissertation_cnn
  - override /optimizer: adam
  - override /scheduler: step

calibrate: false
# The variant that produced the tables restarts from uniform on each batch, and its "C = 4" takes five steps.
C: 5
head:
  memory: 0
  persist: false
  init: uniform

data:
  keep_classes: [1, 2, 3, 4, 5, 6, 7, 8, 9]
  profile: benford
  test_profile: benford
  val_fraction: 0.333
  train_size: 26667
  val_size: 13333
  test_size: 6600
  standardize: false
  shift: 0

optimizer:
  weight_decay: 0.0001

batch_size: 100
epochs: 5
lr: 0.001
monitor: null
