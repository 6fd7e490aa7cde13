name: kernel
_target_: rs_lightning.backbones.Kernel
landmarks: 500
gamma: null # 1 / (features x their variance)
l2: 0.00001
