"""The loss of a head's output, exact over several processes."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from rs_lightning.errors import InputError
from rs_lightning.heads import Head
from rs_lightning.numerics.ranks import sum_over_ranks_, world_size

Loss = Callable[[Tensor, Tensor], Tensor]


def check_own_loss(loss: Loss, head: Head, smoothing: float) -> None:
    """It takes the place of all that cross-entropy is combined with."""
    if not callable(loss):
        raise InputError(f"loss must be callable as loss(logits, target), and is a {type(loss).__name__}.")
    if smoothing:
        raise InputError("label_smoothing is for cross-entropy. Leave it out, and smooth within your own loss.")
    even = torch.zeros_like(head.prior)[None].log_softmax(1)
    if not (head.prior.is_meta or torch.equal(head.class_losses(even), -even)):
        raise InputError("This head has a loss of its own. Give your loss another head, such as softmax.")
    if isinstance(weights := getattr(loss, "weight", None), Tensor) and weights.shape == head.prior.shape:
        raise InputError(
            "This loss weights the classes, which the head would correct for a second time. Use WeightedHead "
            "(head=weighted), or put the weights in the class_losses of a head of your own."
        )


def mean_loss(
    head: Head, output: Tensor, target: Tensor, mask: Tensor, smoothing: float, own: Loss | None = None
) -> Tensor:
    """This rank's term, scaled so that DDP's average over ranks is the mean over the joined batch."""
    if own is not None:
        total = _own_total(own, output, target, mask)
    elif type(head).class_losses is Head.class_losses and not (target.is_floating_point() or smoothing):
        # CUDA has no deterministic kernel that also sums over pixels.
        reduction = "sum" if output.ndim == 2 else "none"
        total = cross_entropy(output, torch.where(mask, target, -100), reduction=reduction).sum()
    else:
        total = torch.where(mask, _general_losses(head, output, target, mask, smoothing), 0.0).sum()
    count = sum_over_ranks_(mask.sum())
    return total * world_size() / count.clamp_min(1)


def _own_total(loss: Loss, output: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Examples without any label are dropped. Single pixels cannot be, since a loss may need their places."""
    rows = mask.reshape(len(mask), -1).any(1)
    return loss(output[rows], target[rows]).mean() * mask.sum() if rows.any() else output[rows].sum()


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
