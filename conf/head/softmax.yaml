name: softmax
_target_: rs_lightning.SoftmaxHead
ignores: [C, memory, persist, init, gradient]
