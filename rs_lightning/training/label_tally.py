"""Whether the labels that a head trains on come in the mix that it was told."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rs_lightning.ranks import sum_over_ranks_

# A class contradicts its share if its count is off by more than this factor, by this many standard errors.
_FACTOR, _ERRORS = 1.5, 4.0


class LabelTally:
    """Counts on the device, which only `contradiction` waits for."""

    def __init__(self, shares: Tensor, ignore_index: int) -> None:
        self.shares, self.ignore_index = shares.detach().clone(), ignore_index
        self.counts = torch.zeros_like(shares, dtype=torch.long)

    def add(self, target: Tensor) -> None:
        """Soft labels are left out, since mixing moves them off the data's shares on purpose."""
        if not target.is_floating_point():
            labels = target.flatten()
            counted = labels != self.ignore_index
            self.counts.index_add_(0, labels * counted, counted.long())

    def contradiction(self, classes: Sequence[str]) -> str | None:
        """A warning about the class that is furthest off, if one is due. All ranks must call this."""
        counts, shares = sum_over_ranks_(self.counts).cpu().double(), self.shares.cpu().double()
        expected = counts.sum() * shares
        # The square root of a count has a standard error of about a half.
        errors = 2 * torch.maximum(
            counts.sqrt() - (expected * _FACTOR).sqrt(), (expected / _FACTOR).sqrt() - counts.sqrt()
        )
        if not errors.max() > _ERRORS:
            return None
        worst = int(errors.argmax())
        return (
            f"The labels contradict the head's prior: {classes[worst]!r} has {100 * counts[worst] / counts.sum():.3g}% "
            f"of the first epoch's labels, and {100 * shares[worst]:.3g}% of the prior, so predictions will be biased. "
            "Give the head the mix that the loader delivers. With a balanced sampler, use "
            "rs_lightning.heads.ResampledHead(num_classes, prior=counts)."
        )
