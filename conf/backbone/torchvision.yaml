name: torchvision
_target_: rs_lightning.backbones.Torchvision
model: resnet18
weights: DEFAULT # null starts from random weights
image_size: null # the model's own
frozen: true # false trains the whole network, which wants a lower lr
l2: 0.003 # on the last layer
