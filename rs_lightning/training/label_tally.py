"""The first epoch's labels. A head without counts gets theirs, and a head with counts is checked against them."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rs_lightning.errors import InputError
from rs_lightning.heads import Head
from rs_lightning.numerics.ranks import sum_over_ranks_

# A class contradicts its share if its count is off by more than this factor, by this many standard errors.
_FACTOR, _ERRORS = 1.5, 4.0
_UNMET = 0.5  # added to each count, since a class may be yet to come


class LabelTally:
    """Counts on the device, which only `finish` waits for. All ranks must make the same calls."""

    def __init__(self, head: Head, ignore_index: int) -> None:
        self.head: Any = head
        self.ignore_index = ignore_index
        self.teaches = getattr(head, "wants_counts", False)
        self.checks = head.knows_counts and not head.resamples
        self.shares = head.training_mix.detach().clone()
        self.counts = torch.zeros_like(self.shares, dtype=torch.long)
        self.per_example = 0  # labels, such as pixels; 0 until some are counted

    def add(self, target: Tensor) -> None:
        """Soft labels are left out, since mixing moves them off the data's shares on purpose."""
        if not target.is_floating_point():
            labels = target.flatten()
            counted = labels != self.ignore_index
            self.counts.index_add_(0, labels * counted, counted.long())
            self.per_example = target.shape[1:].numel()

    def teach(self) -> None:
        """Between steps. Counting as the batches come needs no pass of its own, and suits any sampler or stream."""
        if self.teaches and self.per_example:
            self.head.take_counts(sum_over_ranks_(self.counts.clone()) + _UNMET)

    def finish(self, classes: Sequence[str], *, resampled: bool) -> None:
        """A sampler and the head would both correct. Without one, the prior may be a guess, or the epoch cut short."""
        if not self.checks or not (message := self._contradiction(classes)):
            return
        if resampled:
            raise InputError(message)
        warnings.warn(message, stacklevel=2)

    def _contradiction(self, classes: Sequence[str]) -> str | None:
        # An image's pixels are alike, so together they are the evidence of one example.
        counts = sum_over_ranks_(self.counts).cpu().double() / max(self.per_example, 1)
        shares = self.shares.cpu().double()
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
            f"of the first epoch's labels, and {100 * shares[worst]:.3g}% of the prior, so predictions will be "
            "biased. Give the head the mix that the loader delivers. With a balanced sampler, use "
            "rs_lightning.heads.ResampledHead(num_classes, prior=counts)."
        )
