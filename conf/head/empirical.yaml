name: empirical
_target_: rs_lightning.EmpiricalHead
ignores: [C, memory, persist, init, gradient]
