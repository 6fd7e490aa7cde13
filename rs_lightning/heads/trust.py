"""Fitting a grouped head's four numbers to held-out groups, and telling whether it gains on them.

Rows that a network has trained on look surer than new ones, so the numbers from training trust a group too much.
The loss is the Brier score. Under the log loss, a few confident errors in one odd group would decide everything.
"""

from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from rs_lightning.heads.grouped import GroupedHead

FEWEST_GROUPS = 10  # fewer tell too little of how groups differ, and could pass a test by luck
_CONFIDENCE = 0.95
_STEPS = 20
_PULL = 1e-5  # towards the start, for numbers that the loss leaves open


class Rows(NamedTuple):
    """A backbone's logits for rows that it has not trained on."""

    logits: Tensor
    labels: Tensor
    groups: Tensor


@dataclass(frozen=True)
class Gain:
    gain: float
    low: float
    high: float


def refitted(head: GroupedHead, rows: Rows) -> GroupedHead:
    """A copy with the numbers that give these rows the least loss."""
    head, start = deepcopy(head), head.numbers.detach()
    optimizer = torch.optim.LBFGS(
        head.parameters(), max_iter=_STEPS, tolerance_change=1e-6, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = _losses(head, rows).mean() + _PULL * (head.numbers - start).square().sum()
        value.backward()
        return value

    if head.iterations:
        optimizer.step(loss)
        if not loss().isfinite():  # where the loss is flat, the line search can stride on until it overflows
            head.numbers.data.copy_(start)
        optimizer.zero_grad()
    return head.eval()


def held_out_losses(head: GroupedHead, rows: Rows) -> Tensor:
    """Each row's loss under numbers that were fitted to the other half of the groups."""
    odd = rows.groups.unique(return_inverse=True)[1] % 2 == 1
    losses = torch.empty(len(odd))
    for half in (odd, ~odd):
        fitted = refitted(head, Rows(*(part[~half] for part in rows)))
        losses[half] = _losses(fitted, Rows(*(part[half] for part in rows))).detach()
    return losses


def paired_gain(differences: Tensor, groups: Tensor) -> Gain:
    """The mean over the rows, with a t-interval that takes only the groups as independent."""
    from scipy.special import stdtrit

    _, index, sizes = groups.unique(return_inverse=True, return_counts=True)
    sums = torch.zeros(len(sizes), dtype=torch.float64).index_add_(0, index, differences.double())
    mean, shares = sums.sum() / sizes.sum(), sizes.double() / sizes.sum()
    # Each group's part in the error, as if it had been left out. Unequal groups count as fewer equal ones.
    variance = ((sums - mean * sizes).square() / (1 - shares)).sum() / sizes.sum() ** 2
    freedom = max(1 / shares.square().sum().item() - 1, 1)
    reach = float(stdtrit(freedom, (1 + _CONFIDENCE) / 2)) * variance.sqrt().item()
    return Gain(mean.item(), mean.item() - reach, mean.item() + reach)


def _losses(head: GroupedHead, rows: Rows) -> Tensor:
    probabilities = head(rows.logits, groups=rows.groups).softmax(1)
    return (probabilities - one_hot(rows.labels, head.num_classes)).square().sum(1)
