name: batch_counts
_target_: rs_lightning.heads.BatchCountsHead
smoothing: 10.0
ignores: [C, memory, persist, init, gradient]
