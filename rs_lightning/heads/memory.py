"""How much the responsible head trusts π₀ against a batch. docs/method.md explains the rule.

π₀ counts as M earlier samples in every step, and is itself updated over a horizon of H samples. A rule gives M and H
from its state, which depends on earlier batches only, so both are constants in the backward pass. Rules use tensor
operations alone: reading a value on the host would stall a GPU. The pixels of an image, or the tokens of a text, are
so alike that their batches always count as differing.
"""

import torch
from torch import Tensor

# A class's share in π₀ averages over T batches, plus as many samples as hold E examples of that class. Without
# counts, both start short and grow with each batch.
_FULL_SPAN = 512.0
_FIRST_BATCHES, _BATCHES_GROWTH = 8.0, 0.01
_FIRST_EXAMPLES, _EXAMPLES_GROWTH = 2.0, 0.001

# The dispersion D stays below 1 on shuffled batches. An untrained network's answers look like dispersion too, so D
# starts far enough below to need 60 batches or more to pass 1.
_FIRST_DISPERSION = -1000.0
_MOST_DISPERSION = 50.0
_DISPERSION_RATE = 0.05

# M / N = _LEAST_MEMORY + _MEMORY_SCALE / (D − 1)
_LEAST_MEMORY = 1 / 32
_MEMORY_SCALE = 1 / 8


def initial_state(knows_counts: bool) -> Tensor:
    """The running dispersion D, and the spans T and E."""
    spans = (_FULL_SPAN, _FULL_SPAN) if knows_counts else (_FIRST_BATCHES, _FIRST_EXAMPLES)
    return torch.tensor([_FIRST_DISPERSION, *spans], dtype=torch.float64, device="cpu")


def is_settled(state: Tensor) -> bool:
    """Whether π₀ is trusted as counts are. This one reads a value, so no step calls it."""
    return bool(state[-1] == _FULL_SPAN)


def settle(state: Tensor) -> None:
    """Trust π₀ as counts are, from now on."""
    state[1:].fill_(_FULL_SPAN)


def auto_memory(state: Tensor, prior: Tensor, count: Tensor | int) -> tuple[Tensor, Tensor]:
    """M, a scalar, and H, one per class, for a batch of `count` samples.

    A class's horizon lengthens as its share falls, which is what keeps the share from collapsing.
    """
    dispersion, batches, examples = state.unbind()
    horizon = torch.addcdiv(batches * count, examples, prior)
    memory = torch.add(_LEAST_MEMORY * count, count / (dispersion - 1).clamp_min(1e-9), alpha=_MEMORY_SCALE)
    return memory.minimum(horizon.max()), horizon


def next_state(state: Tensor, prior: Tensor, count: Tensor | int, first: Tensor) -> Tensor:
    """The state after a batch whose responsibilities under π₀ sum to `first`."""
    dispersion, batches, examples = state.unbind()
    expected = count * prior
    latest = ((first - expected).square() / (expected + 1)).mean().clamp_max(_MOST_DISPERSION)
    dispersion = dispersion.lerp(latest, _DISPERSION_RATE)
    return torch.stack([dispersion, batches + _BATCHES_GROWTH, examples + _EXAMPLES_GROWTH]).clamp_max(_FULL_SPAN)
