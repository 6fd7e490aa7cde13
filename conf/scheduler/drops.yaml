name: drops
_target_: rs_lightning.training.schedules.drops
at: [0.8, 0.9] # fractions of the run
gamma: 0.1
warmup: 0.0
