name: grouped
_target_: rs_lightning.GroupedHead
ignores: [memory, persist, init, gradient]
