# An option of its own, so that a recipe's decay does not pass to an optimizer that is chosen in its place.
name: adamw_strong
_target_: torch.optim.AdamW
weight_decay: 0.3
