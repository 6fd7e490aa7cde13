# @package _global_
backbone:
  name: linear
  _target_: rs_lightning.backbones.Linear
  l2: 0.0001

lr: 0.03
monitor: null # the loss is convex and penalised, so the last epoch is the one to keep
