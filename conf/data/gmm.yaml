# @package _global_
data:
  name: gmm
  _target_: rs_lightning.data.gmm.draw_mixture
  standardize: true
  profile: [0.31040853, 0.01576525, 0.32593302, 0.02895366, 0.31893954]
  test_profile: [0.31040853, 0.01576525, 0.32593302, 0.02895366, 0.31893954]
  train_size: 7000
  val_size: 3000
  test_size: 2500

epochs: 25
lr: 0.01
