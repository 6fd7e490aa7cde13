"""How much the responsible head trusts π₀ against a batch.

π₀ counts as M earlier samples in every step, and is itself updated over a horizon of H samples. A rule gives M and H
from its state, which depends on earlier batches only, so both are constants in the backward pass. Rules use tensor
operations alone: reading a value on the host would stall a GPU.
"""

import torch
from torch import Tensor

_HORIZON = 8192.0
_RAREST_IN_HORIZON = 32.0
_DISPERSION_RATE = 0.05


def initial_state(knows_counts: bool) -> Tensor:
    """The running dispersion D, and whether π₀ started from class counts."""
    return torch.tensor([1.0, float(knows_counts)], dtype=torch.float64, device="cpu")


def auto_memory(state: Tensor, prior: Tensor, count: Tensor | int) -> tuple[Tensor, Tensor]:
    """M and H for a batch of `count` samples."""
    horizon = (_RAREST_IN_HORIZON / prior.min()).clamp(_HORIZON, 16 * _HORIZON)
    memory = (count - 1) / (state[0] - 1).clamp_min(1e-9) - 1
    return memory.clamp_min(len(prior) / 2).minimum(horizon), horizon


def next_state(state: Tensor, prior: Tensor, count: Tensor | int, first: Tensor) -> Tensor:
    """The state after a batch whose responsibilities under π₀ sum to `first`."""
    expected = count * prior
    dispersion = ((first - expected).square() / (expected + 1)).sum() / (expected * (1 - prior) / (expected + 1)).sum()
    return torch.stack([state[0].lerp(dispersion.nan_to_num(1.0), _DISPERSION_RATE), state[1]])
