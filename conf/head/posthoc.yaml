name: posthoc
_target_: rs_lightning.core.baselines.PostHocHead
