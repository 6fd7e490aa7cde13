"""The objective that `estimate_prior` maximises, and every pass over its data.

With weights w and pseudo-counts a, scaled to sum to 1 together, the best mix minimises
`−Σ w log(Fx) − Σ a log x + Σ x` over x ≥ 0. The last term stands in for the constraint Σx = 1.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from rs_lightning.errors import InputError
from rs_lightning.solver.responsibility import pull

# A CPU block stays in cache between its two products; a GPU block is large enough to hide the launches.
_CPU_BLOCK, _GPU_BLOCK = 2**18, 2**26
# Float64 likelihoods are kept up to this many times the input's bytes. The rest are recomputed on each pass.
_KEPT_RATIO, _ALWAYS_KEPT_BYTES = 1.5, 2**28


@dataclass(frozen=True)
class Point:
    """A mix x, not necessarily summing to 1, with what one pass over the data says about it."""

    x: Tensor
    density: Tensor  # Fx, one per counted row
    pull: Tensor  # Fᵀ(w / Fx): the data's part of the gradient
    gradient: Tensor  # pull + a / x
    gap: float  # of x / Σx


class Likelihood:
    """F in blocks of rows, each row scaled to a maximum of 1. Rows of weight 0 are never read."""

    def __init__(self, log_likelihood: Tensor, weights: Tensor | None, smoothing: Tensor) -> None:
        self._logs = log_likelihood
        self.num_classes = log_likelihood.shape[1]
        self.counted = None if weights is None or weights.all() else weights.nonzero().squeeze(1)
        if weights is None:
            weights = smoothing.new_ones(len(log_likelihood))
        elif self.counted is not None:
            weights = weights[self.counted]
        self.total = float(weights.sum() + smoothing.sum())
        if self.total == 0:
            raise InputError("There is no sample of positive weight to estimate a mix from. Pass one, or smoothing.")
        self.weights, self.smoothing = weights / self.total, smoothing / self.total
        self.smoothed = bool(self.smoothing.any())

        size = max(256, (_GPU_BLOCK if log_likelihood.is_cuda else _CPU_BLOCK) // self.num_classes)
        self._spans = [slice(first, first + size) for first in range(0, len(weights), size)]
        room = max(_ALWAYS_KEPT_BYTES, _KEPT_RATIO * log_likelihood.numel() * log_likelihood.element_size())
        self._kept: list[Tensor] = []
        for span in self._spans:
            block = self._exponentiate(span, check=True)
            room -= block.nbytes
            if room >= 0:
                self._kept.append(block)

    def rows(self, span: slice) -> slice | Tensor:
        """Where a block's rows lie in the input."""
        return span if self.counted is None else self.counted[span]

    def _exponentiate(self, span: slice, *, check: bool = False) -> Tensor:
        logs = self._logs[self.rows(span)].T
        # Classes first: products with few classes run several times faster in this layout.
        block = self.weights.new_empty(logs.shape).copy_(logs)
        top = block.amax(0)
        if check and not top.isfinite().all():
            first = int((~top.isfinite()).nonzero()[0])
            position = span.start + first
            raise bad_row(position if self.counted is None else int(self.counted[position]), float(top[first]))
        return block.sub_(top).exp_()

    def blocks(self) -> Iterator[tuple[slice, Tensor]]:
        """Spans of the counted rows, each with its (K, rows) likelihoods."""
        for index, span in enumerate(self._spans):
            yield span, self._kept[index] if index < len(self._kept) else self._exponentiate(span)

    def at(self, x: Tensor) -> Point:
        density, pulled = torch.empty_like(self.weights), torch.zeros_like(x)
        for span, block in self.blocks():
            pulled += pull(block.T, block, x, self.weights[span], out=density[span])[2]
        gradient = pulled + torch.where(self.smoothing > 0, self.smoothing / x, 0) if self.smoothed else pulled
        gap = float(gradient.max() * x.sum()) - 1
        return Point(x, density, pulled, gradient, math.inf if math.isnan(gap) else max(gap, 0.0))

    def iterate(self, point: Point) -> Point:
        """One application of the responsibility map."""
        return self.at(torch.addcmul(self.smoothing, point.x, point.pull))

    def rise(self, old: Point, new: Point, counts: Tensor) -> float:
        """How much the objective rose, with `counts` for a. Logs of ratios stay accurate for tiny steps."""
        data = self.weights @ (new.density / old.density).log_()
        penalty = torch.where(counts > 0, counts * (new.x / old.x).log_(), 0)
        return float((new.x - old.x - penalty).sum() - data)


def for_float64(values: Tensor) -> Tensor:
    """The values where float64 can be computed: on their device, or on the CPU if it has none, as on Apple silicon."""
    try:
        torch.empty(0, dtype=torch.float64, device=values.device)
    except TypeError:
        return values.cpu()
    return values


def bad_row(row: int, largest: float) -> InputError:
    """The error for a row of logs whose largest entry is not finite."""
    if largest == -math.inf:
        return InputError(f"Row {row} is impossible under every class. Drop it, or give it a finite log-likelihood.")
    value = "NaN" if math.isnan(largest) else "+inf"
    return InputError(f"Row {row} holds {value}. Drop it, or mend the model that produced it.")
