name: softmax
_target_: rs_lightning.SoftmaxHead
