name: resnet32
_target_: rs_lightning.backbones.ResNet32
