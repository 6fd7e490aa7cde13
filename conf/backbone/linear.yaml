name: linear
_target_: rs_lightning.backbones.Linear
l2: 0.0001
