name: resampled
_target_: rs_lightning.heads.ResampledHead
ignores: [C, memory, persist, init, gradient]
