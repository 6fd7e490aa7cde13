name: retrained
_target_: rs_lightning.backbones.Retrained
run: ??? # the directory of a finished run
trust_code: false # true if its backbone or head is not part of rs_lightning
frozen: true # false trains the whole network, which wants a lower lr
l2: 0.003 # on the last layer
