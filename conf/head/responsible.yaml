name: responsible
_target_: rs_lightning.ResponsibleHead
