"""Training mode and eval mode."""

from copy import deepcopy

import torch
from torch import nn

from rs_lightning.errors import InputError
from rs_lightning.heads import Head


def wake(module: nn.Module, asleep: bool) -> None:
    """Put trainable parts that are wholly in eval mode into training mode."""
    weights = list(module.parameters())
    if weights and not any(weight.requires_grad for weight in weights):
        return
    module.training |= asleep
    for child in module.children():
        wake(child, asleep or (not child.training and any(True for _ in child.children())))


@torch.no_grad()
def refuse_adjusting_in_training_only(head: Head) -> None:
    """Such a head's eval-mode logits are balanced already, so `uniform` would correct them a second time."""
    if type(head)._under is not Head._under or type(head).for_prior is not Head.for_prior:
        return
    probe, target = deepcopy(head), torch.arange(2, device=head.prior.device) % len(head.prior)
    nothing = head.prior.new_zeros(2, len(head.prior))
    in_eval = probe.eval()(nothing.clone())
    first, second = probe.train()(nothing, mask=target >= 0, target=target)
    if not in_eval.any() and torch.equal(first, second) and first.max() > first.min() and head.prior.std() > 0:
        raise InputError(
            f"{type(head).__name__} adjusts the logits in training alone, but in eval mode a head must give logits "
            "under its prior. Add the same in both modes, and read the balanced scores under uniform."
        )
