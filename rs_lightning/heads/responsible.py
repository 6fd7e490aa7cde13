"""The responsible head (Coatney, 2020)."""

import math
from numbers import Real
from typing import Literal

import torch
from torch import Tensor

from rs_lightning.errors import InputError
from rs_lightning.heads.empirical import AdjustingHead
from rs_lightning.heads.memory import auto_memory, initial_state, is_settled, next_state, settle
from rs_lightning.heads.steps import fixed_point, full_precision, steps
from rs_lightning.numerics.mix import FLOOR, Mix
from rs_lightning.numerics.ranks import sum_over_ranks_

# Private to torch. Without it, only the refusal of activation checkpointing is lost.
_backward_pass_id = getattr(torch._C, "_current_graph_task_id", lambda: -1)


class ResponsibleHead(AdjustingHead):
    """Adds the log of a class mix that it estimates on each training batch, without labels.

    From π = π₀, it takes `iterations` steps of EM, `π ← (Σₙ softmax(logitsₙ + log π) + M π₀) / (N + M)`, and returns
    `logits + log π`. In eval mode it returns `logits + log π₀`.

    Args:
        iterations: C, the number of steps. 0 keeps π₀ fixed, and `math.inf` solves for the fixed point.
        prior: The training labels' counts or shares, if known. A zero says that a class never appears.
        memory: M. "auto" follows how much batches differ, and 0 is the published algorithm.
        persist: Whether π₀ moves with each batch.
        init: Where π₀ starts: at `prior`, or uniform over the classes that appear.
        gradient: Whether the gradient flows through every step. False holds π constant, which is cheaper.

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
        iterations: float | Literal["inf"] = 1,
        *,
        prior: Mix | None = None,
        memory: float | Literal["auto"] = "auto",
        persist: bool = True,
        init: Literal["counts", "uniform"] = "counts",
        gradient: bool = True,
    ) -> None:
        super().__init__(num_classes, prior)
        iterations = math.inf if iterations == "inf" else iterations  # as JSON stores it
        if not (_is_amount(iterations) and (iterations == math.inf or iterations == int(iterations))):
            raise InputError(f"iterations (C) must be a whole number from 0 up, or math.inf, got {iterations!r}.")
        if memory != "auto" and not (_is_amount(memory) and math.isfinite(memory)):
            raise InputError(f'memory must be "auto" or a number of samples from 0 up, got {memory!r}.')
        if init not in ("counts", "uniform"):
            raise InputError(f'init must be "counts" or "uniform", got {init!r}.')
        self.iterations = math.inf if iterations == math.inf else int(iterations)
        self.memory: float | Literal["auto"] = "auto" if memory == "auto" else float(memory)
        self.persist, self.gradient = bool(persist), bool(gradient)

        start = self._initial["prior" if init == "counts" else "seen"]
        start = _off_boundary(start / start.sum())
        self._add_state("prior", start)
        self._add_state("latest_prior", start)
        self._add_state("memory_state", initial_state(knows_counts=prior is not None and init == "counts"))

    @property
    def batch_prior(self) -> Tensor:
        """π_C of the latest training batch."""
        return self.latest_prior

    @property
    def knows_counts(self) -> bool:
        return is_settled(self.memory_state)

    @property
    def wants_counts(self) -> bool:
        """It was given none, and has not trained. Other memories are asked for by name, and are left as they are."""
        untrained = torch.equal(self.memory_state.cpu(), initial_state(False).to(self.memory_state.dtype))
        return untrained and not self._given_prior and self.memory == "auto" and self.persist and self.iterations > 0

    def take_counts(self, counts: Tensor) -> None:
        self.prior.copy_(_off_boundary(counts / counts.sum()))
        settle(self.memory_state)

    def forward(self, logits: Tensor, *, mask: Tensor | None = None, target: Tensor | None = None) -> Tensor:
        if not self.training or self.iterations == 0:
            return super().forward(logits, mask=mask)
        self._check(logits, mask)
        if logits.ndim == 1:
            return self.forward(logits[None], mask=None if mask is None else mask[None])[0]
        if self.prior.element_size() < 4:  # FSDP casts buffers without going through `_apply`
            self.float()

        dtype = torch.promote_types(logits.dtype, self.prior.dtype)
        # A copy of π₀ that the backward pass can rely on after the buffer has moved.
        start = (_opaque_copy if torch.compiler.is_compiling() else _checked_copy)(self.prior).to(dtype)
        with full_precision(logits):
            return self._step(logits.to(dtype), None if mask is None else mask.reshape(-1), start).to(logits.dtype)

    def extra_repr(self) -> str:
        options = (f"{name}={getattr(self, name)!r}" for name in ("iterations", "memory", "persist", "gradient"))
        return ", ".join([super().extra_repr(), *options])

    def _step(self, logits: Tensor, mask: Tensor | None, start: Tensor) -> Tensor:
        """Add log π_C, estimated from π₀ = `start`, and update the state."""
        count = _count(logits, mask)
        state = self.memory_state
        memory, horizon = auto_memory(state, start, count) if self.memory == "auto" else (self.memory,) * 2
        # A trace of memory keeps log π finite when a class vanishes from the batch, or all of it is masked.
        memory = memory + torch.finfo(logits.dtype).eps ** 2
        anchor, total = start * memory, count + memory

        if self.iterations == math.inf:
            output, mix, first, last = fixed_point(logits, mask, start, anchor, total, self.gradient)
        else:
            output, mix, first, last = steps(logits, mask, start, anchor, total, int(self.iterations), self.gradient)

        usable = last.sum() > 0  # false for NaN, and for a wholly masked batch. A loss scaler gets the NaN.
        _store(self.latest_prior, mix, usable)
        if self.persist:
            _store(self.prior, _off_boundary((last + start * horizon) / (count + horizon)), usable)
        if self.memory == "auto":
            _store(state, next_state(state, start, count, first), usable)
        return output


def _store(buffer: Tensor, value: Tensor, condition: Tensor) -> None:
    """Update in place, which CUDA graphs replay, and without a branch on the host."""
    torch.where(condition, value.to(buffer.dtype), buffer, out=buffer)


def _checked_copy(prior: Tensor) -> Tensor:
    if _backward_pass_id() != -1:
        raise RuntimeError(
            "ResponsibleHead was run again during the backward pass, as activation checkpointing does. Its prior "
            "has moved since, so the gradients would be wrong. Checkpoint the backbone only: "
            "head(checkpoint(backbone, x, use_reentrant=False))."
        )
    return prior.clone()


# The compiler would drop a plain clone and read the updated buffer instead, which gives wrong gradients.
_opaque_copy = torch.library.custom_op("rs_lightning::copy_prior", _checked_copy, mutates_args=())
_opaque_copy.register_fake(torch.empty_like)


def _is_amount(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and float(value) >= 0


def _off_boundary(shares: Tensor) -> Tensor:
    floored = shares.clamp_min(FLOOR)
    return floored / floored.sum()


def _count(logits: Tensor, mask: Tensor | None) -> Tensor:
    """The number of counted samples on all ranks."""
    size = logits.numel() // logits.shape[1]
    return sum_over_ranks_(logits.new_full((), size) if mask is None else mask.sum(dtype=logits.dtype))
