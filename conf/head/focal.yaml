name: focal
_target_: rs_lightning.heads.WeightedHead
beta: 0.9999
gamma: 1.0
ignores: [C, memory, persist, init, gradient]
