"""The responsible head's steps within each group of rows."""

from collections.abc import Callable, Iterable
from numbers import Integral

import torch
from torch import Tensor, nn

from rs_lightning.errors import InputError
from rs_lightning.heads.empirical import AdjustingHead
from rs_lightning.heads.steps import full_precision
from rs_lightning.numerics.mix import Mix, floored_log
from rs_lightning.solver.responsibility import pull_by_group

# α, log τ, log m and log r: full trust, and a memory of a few rows.
_START = (1.0, 0.0, 1.5, -2.0)


class GroupedHead(AdjustingHead):
    """Estimates a class mix for each group of rows, such as a day or a patient, and learns how far to trust it.

    For a group of n rows, from the training shares π₀, and in training and eval mode alike:

        C times:  π ← (Σ softmax(τ logits + log π) + M π₀) / (n + M),  with  M = m + r n
        output    logits + log π₀ + α (log π − log π₀)

    The parameter `numbers` holds the trust α, and the logs of τ, m and r. At α = 0 this is the empirical head.
    `groups` holds integer ids, shaped like the labels or one for each example. A row with a negative id gets π₀, as all
    do without `groups`. Groups never reach across calls or ranks.

    >>> head = GroupedHead(2, prior=[1, 1])
    >>> logits = torch.tensor([[2.0, 0], [2, 0], [0, 0], [0, 0]])
    >>> head(logits, groups=torch.tensor([7, 7, 7, 8])).softmax(1)[2:, 0].detach()
    tensor([0.6230, 0.5000])
    """

    iterations: int
    numbers: nn.Parameter

    def __init__(self, num_classes: int, iterations: int = 4, *, prior: Mix) -> None:
        if prior is None:
            raise InputError("GroupedHead needs the training labels' counts as its prior.")
        if not isinstance(iterations, Integral) or isinstance(iterations, bool) or iterations < 0:
            raise InputError(f"The grouped head's iterations (C) must be a whole number from 0 up, got {iterations!r}.")
        super().__init__(num_classes, prior)
        self.iterations = int(iterations)
        self.numbers = nn.Parameter(torch.tensor(_START))

    @property
    def trust(self) -> float:
        """α: 1 or more where groups differ in their mix alone, and negative where their scores drift under one mix."""
        return self.numbers[0].item()

    def forward(
        self, logits: Tensor, *, mask: Tensor | None = None, target: Tensor | None = None, groups: Tensor | None = None
    ) -> Tensor:
        return super().forward(self.in_groups(logits, groups, mask), mask=mask)

    def in_groups(self, logits: Tensor, groups: Tensor | None, mask: Tensor | None = None) -> Tensor:
        self._check(logits, mask)
        if groups is None:
            return logits + 0 * self.numbers.sum().to(logits.dtype)  # DDP stops unless every parameter is reached
        shape = logits.shape[:1] + logits.shape[2:]
        if groups.is_floating_point() or logits.ndim < 2 or groups.shape not in (shape, shape[:1]):
            raise InputError(
                f"groups must be integer ids, one for each example or shaped like the labels, {tuple(shape)}. "
                f"Got {groups.dtype} of shape {tuple(groups.shape)}."
            )
        ids = groups.view(*groups.shape, *[1] * (len(shape) - groups.ndim)).expand(shape).reshape(-1)
        known, index = ids.unique(return_inverse=True)
        counted = ids >= 0 if mask is None else (ids >= 0) & mask.reshape(-1)
        with full_precision(logits):
            rows = [(self.likelihood(logits.movedim(1, -1).flatten(0, -2), counted), index, counted)]
            sizes = rows[0][0].new_zeros(known.shape).index_add_(0, index, counted.to(rows[0][0].dtype))
            offsets = self.offsets(lambda: rows, sizes).to(logits.dtype)
        return logits + offsets.index_select(0, index).view(*shape, self.num_classes).movedim(-1, 1)

    def likelihood(self, rows: Tensor, counted: Tensor) -> Tensor:
        """softmax(τ rows), in float32 at least. Padding may hold NaN, and a logit of -inf has no gradient in τ."""
        rows = rows.to(torch.promote_types(rows.dtype, self.prior.dtype))
        rows = torch.where(counted[:, None], rows, 0.0).clamp_min(-1e4)
        return (self.numbers[1].to(rows.dtype).exp() * rows).softmax(1)

    def offsets(self, parts: Callable[[], Iterable[tuple[Tensor, Tensor, Tensor]]], sizes: Tensor) -> Tensor:
        """(G, K): α (log π − log π₀), for groups of these `sizes`.

        Each call of `parts` gives all the rows, in any order and any pieces: their `likelihood`, each one's place among
        the groups, and whether it counts.
        """
        trust, _, log_rows, log_share = self.numbers.to(sizes.dtype)
        log_start = floored_log(self.prior).to(sizes.dtype)
        memory = torch.addcmul(log_rows.exp(), log_share.exp(), sizes)[:, None]
        start = log_start.exp()
        anchor, total = memory * start, memory + sizes[:, None]
        # A step ignores the scale of a mix, so each is divided by its total only at the end.
        mixes = total * start
        for _ in range(self.iterations):
            mixes = anchor.addcmul(mixes, pull_by_group(parts(), mixes))
        return trust * ((mixes / total).log() - log_start)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        with torch.no_grad():
            self.numbers.copy_(torch.tensor(_START))

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, iterations={self.iterations}"
