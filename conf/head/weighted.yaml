name: weighted
_target_: rs_lightning.core.baselines.WeightedHead
beta: 1.0
