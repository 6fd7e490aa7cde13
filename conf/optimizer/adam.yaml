name: adam
_target_: torch.optim.Adam
weight_decay: 0.0
