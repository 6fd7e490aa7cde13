name: dissertation_cnn
_target_: rs_lightning.backbones.DissertationCNN
activation: tanh
