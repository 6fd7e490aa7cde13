name: posthoc
_target_: rs_lightning.heads.PostHocHead
ignores: [C, memory, persist, init, gradient]
