# @package _global_
backbone:
  name: tabular
  _target_: rs_lightning.backbones.Tabular
  hidden: [128, 128]
  dropout: 0.25
  members: null # 5, or 1 with over 200 classes

data:
  val_fraction: auto # each member holds out a fold of its own; a number gives them one validation split

batch_size: 256
auto_steps: [300, 1000]
lr: 0.02
monitor: val/trained/pr_auc # a lone member's NLL turns up while the ensemble still improves
patience: 20
