name: mlp
_target_: rs_lightning.backbones.MLP
hidden: [128, 128]
dropout: 0.0
