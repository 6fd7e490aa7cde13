name: resampled
_target_: rs_lightning.core.baselines.ResampledHead
