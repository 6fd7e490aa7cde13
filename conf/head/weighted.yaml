name: weighted
_target_: rs_lightning.heads.WeightedHead
beta: 1.0
ignores: [C, memory, persist, init, gradient]
