# For the linear and kernel backbones, with a batch_size that covers the training split.
name: lbfgs
_target_: torch.optim.LBFGS
lr: 1.0 # in place of the run's lr
max_iter: 50 # per epoch
line_search_fn: strong_wolfe
