name: dissertation_mlp
_target_: rs_lightning.backbones.DissertationMLP
activation: tanh
