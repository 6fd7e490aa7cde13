name: ldam
_target_: rs_lightning.heads.LDAMHead
margin: 1.0 # the rarest class's, in logits
defer: 0.8 # the fraction of the run after which classes are weighted; lower it in a short run
beta: 0.9999
ignores: [C, memory, persist, init, gradient]
