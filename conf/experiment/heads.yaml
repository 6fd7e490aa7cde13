# @package _global_
# Heads × C × batch size × imbalance × seeds, on long-tailed Fashion-MNIST. Sized for two CPU cores.
defaults:
  - override /data: fashion_mnist
  - override /backbone: mlp
  - override /optimizer: adam

data:
  train_size: 5000
  val_size: 1000
  shift: 0
  flip: false

epochs: 5
lr: 0.003
monitor: val/uniform/balanced_accuracy
calibrate: false # heads are compared by their own outputs, on any data
plots: false

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2
      imbalance: 10,100
      batch_size: 32,128
      head: softmax,empirical,responsible
      head.memory: auto,0
      C: 1,4,16
