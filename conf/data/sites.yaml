# @package _global_
data:
  name: sites
  _target_: rs_lightning.data.sites.draw_sites
  group: site
  val_fraction: 0.2

batch_size: 256
epochs: 5
lr: 0.01
monitor: val/trained/nll
