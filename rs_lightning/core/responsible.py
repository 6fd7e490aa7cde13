"""The responsible head (Coatney, 2020)."""

import math
from numbers import Real
from typing import Literal

import torch
from torch import Tensor

from rs_lightning.core.heads import Head
from rs_lightning.core.memory import auto_memory, initial_state, next_state
from rs_lightning.core.mix import FLOOR, Mix, add_per_class, floored_log
from rs_lightning.core.ranks import join_over_ranks, sum_over_ranks_, world_size
from rs_lightning.core.responsibility import Steps, full_precision
from rs_lightning.errors import InputError


class ResponsibleHead(Head):
    """Adds the log of a class mix that it estimates on each training batch, without labels.

    From π = π₀, it takes `iterations` steps of EM, `π ← (Σₙ softmax(logitsₙ + log π) + M π₀) / (N + M)`, and returns
    `logits + log π`. The gradient flows through every step. In eval mode it returns `logits + log π₀`.

    Args:
        iterations: C, the number of steps. 0 keeps π₀ fixed, and `math.inf` solves for the fixed point.
        prior: The training labels' counts or shares, if known. A zero says that a class never appears.
        memory: M. "auto" follows how much batches differ, and 0 is the published algorithm.
        persist: Whether π₀ moves with each batch.
        init: Where π₀ starts: at `prior`, or uniform over the classes that appear.

    >>> head = ResponsibleHead(2, iterations=1, memory=0)
    >>> _ = head(torch.tensor([[0.9, 0.1], [0.7, 0.3]]).log())
    >>> head.prior
    tensor([0.8000, 0.2000])
    """

    latest_prior: Tensor
    memory_state: Tensor

    def __init__(
        self,
        num_classes: int,
        iterations: int | float = 1,
        *,
        prior: Mix | None = None,
        memory: float | Literal["auto"] = "auto",
        persist: bool = True,
        init: Literal["counts", "uniform"] = "counts",
    ) -> None:
        super().__init__(num_classes, prior)
        if not (_is_amount(iterations) and (iterations == math.inf or iterations == int(iterations))):
            raise InputError(f"iterations (C) must be a whole number from 0 up, or math.inf, got {iterations!r}.")
        if memory != "auto" and not (_is_amount(memory) and math.isfinite(memory)):
            raise InputError(f'memory must be "auto" or a number of samples from 0 up, got {memory!r}.')
        if init not in ("counts", "uniform"):
            raise InputError(f'init must be "counts" or "uniform", got {init!r}.')
        self.iterations = math.inf if iterations == math.inf else int(iterations)
        self.memory: float | Literal["auto"] = "auto" if memory == "auto" else float(memory)
        self.persist = bool(persist)

        start = self._initial["prior" if init == "counts" else "seen"]
        start = _off_boundary(start / start.sum())
        self._add_state("prior", start)
        self._add_state("latest_prior", start)
        self._add_state("memory_state", initial_state(knows_counts=prior is not None and init == "counts"))

    @property
    def batch_prior(self) -> Tensor:
        """π_C of the latest training batch."""
        return self.latest_prior

    def forward(self, logits: Tensor, *, mask: Tensor | None = None, target: Tensor | None = None) -> Tensor:
        self._check(logits, mask)
        if not self.training or self.iterations == 0:
            return add_per_class(logits, floored_log(self.prior))
        if self.prior.element_size() < 4:  # FSDP casts buffers without going through `_apply`
            self.float()

        start = self._start(torch.promote_types(logits.dtype, self.prior.dtype))
        rows, counted = _as_rows(logits.to(start.dtype), mask)
        count = _count(rows, counted)
        memory, horizon = auto_memory(self.memory_state, start, count) if self.memory == "auto" else (self.memory,) * 2
        # A trace of memory keeps log π finite when a class vanishes from the batch, or all of it is masked.
        memory = memory + torch.finfo(start.dtype).eps ** 2
        total = count + memory
        weight = torch.as_tensor(1 / total, dtype=start.dtype) if counted is None else counted / total
        anchor = start * (memory / total)

        if self.iterations == math.inf:
            log_mix, mix, first, last = _fixed_point(rows, weight, start, anchor)
        else:
            log_mix, mix, first, last = Steps.apply(rows, weight, start, anchor, self.iterations)

        usable = last.sum() > 0  # false for NaN, and for a wholly masked batch
        _store(self.latest_prior, mix, usable)
        if self.persist:
            _store(self.prior, _off_boundary((last * total + start * horizon) / (count + horizon)), usable)
        if self.memory == "auto":
            _store(self.memory_state, next_state(self.memory_state, start, count, first * total), usable)
        return add_per_class(logits, log_mix)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, iterations={self.iterations}, memory={self.memory!r}, persist={self.persist}"

    def _start(self, dtype: torch.dtype) -> Tensor:
        """A copy of π₀ that the backward pass can rely on after the buffer has moved."""
        if torch.compiler.is_compiling():
            return _opaque_copy(self.prior).to(dtype)
        if torch._C._current_graph_task_id() != -1:
            raise RuntimeError(
                "ResponsibleHead was run again during the backward pass, as activation checkpointing does. Its prior "
                "has moved since, so the gradients would be wrong. Checkpoint the backbone only: "
                "head(checkpoint(backbone, x, use_reentrant=False))."
            )
        return self.prior.to(dtype, copy=True)


@torch.library.custom_op("rs_lightning::opaque_copy", mutates_args=())
def _opaque_copy(state: Tensor) -> Tensor:
    """The compiler drops a plain clone and reads the updated buffer instead, which gives wrong gradients."""
    return state.clone()


_opaque_copy.register_fake(torch.empty_like)


def _is_amount(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and float(value) >= 0


def _off_boundary(shares: Tensor) -> Tensor:
    floored = shares.clamp_min(FLOOR)
    return floored / floored.sum()


def _store(buffer: Tensor, value: Tensor, usable: Tensor) -> None:
    """Update in place, which CUDA graphs replay, and without a branch on the host."""
    buffer.copy_(torch.where(usable, value, buffer))


def _as_rows(logits: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """One row per sample, and 1 for each counted row. Masked rows are zeroed, since padding may hold anything."""
    rows = logits
    if logits.ndim != 2:
        rows = logits.movedim(1, -1).flatten(0, -2) if logits.ndim > 2 else logits[None]
    if mask is None:
        return rows, None
    return torch.where(mask.reshape(-1, 1), rows, 0.0), mask.reshape(-1).to(rows.dtype)


def _count(rows: Tensor, counted: Tensor | None) -> Tensor | int:
    """The number of counted samples on all ranks."""
    if counted is not None:
        return sum_over_ranks_(counted.sum())
    return rows.shape[0] if world_size() == 1 else sum_over_ranks_(rows.new_full((), rows.shape[0]))


@torch.compiler.disable
def _fixed_point(rows: Tensor, weight: Tensor, start: Tensor, anchor: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """What `Steps` gives, in the limit. Every rank solves the joined batch."""
    from rs_lightning.core.solver import estimate_prior

    rows, weight = join_over_ranks(rows), join_over_ranks(weight.to(rows).expand(len(rows))[:, None])[:, 0]
    with full_precision(rows):
        mix = start
        if weight.any() and rows.amax(1).isfinite().all():
            mix = estimate_prior(rows, weights=weight / weight.max(), smoothing=anchor / weight.max()).prior
            mix = torch.maximum(mix.to(start.dtype), anchor)
        first, last = (weight @ (rows.detach() + prior.log()).softmax(1) for prior in (start, mix.detach()))
    return mix.log(), mix.detach(), first, last
