name: focal
_target_: rs_lightning.core.baselines.WeightedHead
beta: 0.9999
gamma: 1.0
