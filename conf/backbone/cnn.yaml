name: cnn
_target_: rs_lightning.backbones.CNN
width: 16
dropout: 0.25
