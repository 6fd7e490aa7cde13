name: batch_counts
_target_: rs_lightning.core.baselines.BatchCountsHead
smoothing: 10.0
