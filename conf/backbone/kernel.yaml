# @package _global_
backbone:
  name: kernel
  _target_: rs_lightning.backbones.Kernel
  landmarks: 500
  gamma: null # 1 / (features x their variance)
  l2: 0.00001

lr: 0.03
monitor: null # the loss is convex and penalised, so the last epoch is the one to keep
