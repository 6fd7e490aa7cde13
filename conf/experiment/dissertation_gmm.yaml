# @package _global_
# The Gaussian mixture of Coatney (2020), Tables 5.4 and 5.5. See docs/results/reproduction.md.
defaults:
  - override /data: gmm
  - override /backbone: dissertation_mlp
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
  standardize: false

optimizer:
  weight_decay: 0.0001

batch_size: 100
epochs: 15
lr: 0.001
monitor: null
