name: cosine
_target_: rs_lightning.training.schedules.cosine
warmup: 0.02 # fraction of the run
