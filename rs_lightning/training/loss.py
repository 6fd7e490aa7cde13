"""Cross-entropy that is exact over several processes."""

import torch
from torch import Tensor

from rs_lightning.heads import Head
from rs_lightning.ranks import sum_over_ranks_, world_size


def mean_loss(head: Head, output: Tensor, target: Tensor, mask: Tensor, smoothing: float) -> Tensor:
    """This rank's term, scaled so that DDP's average over ranks is the mean over the joined batch."""
    if type(head).class_losses is Head.class_losses and not (target.is_floating_point() or smoothing):  # one kernel
        total = torch.nn.functional.cross_entropy(output, torch.where(mask, target, -100), reduction="sum")
    else:
        total = torch.where(mask, _general_losses(head, output, target, mask, smoothing), 0.0).sum()
    count = sum_over_ranks_(mask.sum())
    return total * world_size() / count.clamp_min(1)


def _general_losses(head: Head, output: Tensor, target: Tensor, mask: Tensor, smoothing: float) -> Tensor:
    """Smoothing spreads over the possible classes only, so a logit of -inf keeps the loss finite."""
    log_probabilities = output.log_softmax(1)
    possible = ~log_probabilities.isneginf()
    log_probabilities = torch.where(possible, log_probabilities, 0.0)
    losses = head.class_losses(log_probabilities)
    if target.is_floating_point():
        labelled = (losses * target).sum(1)
    else:
        labelled = losses.gather(1, torch.where(mask, target, 0).unsqueeze(1)).squeeze(1)
    return (1 - smoothing) * labelled + smoothing * losses.sum(1) / possible.sum(1)
