name: timm
_target_: rs_lightning.backbones.Timm
model: resnet18.a1_in1k
pretrained: true
image_size: null # the model's own
frozen: true # false trains the whole network, which wants a lower lr
l2: 0.003 # on the last layer
