name: empirical
_target_: rs_lightning.EmpiricalHead
