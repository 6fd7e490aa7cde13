"""The responsibility map, on which the head, the solver, the tracker and the check all rest.

With likelihoods F, (N, K), row weights w and pseudo-counts a, one step of EM takes a mix π to

    a + π ⊙ Fᵀ(w / Fπ)

The second term is each class's summed responsibilities, and does not depend on the scale of π. Rows may lie in several
blocks or on several ranks, so a caller adds up their pulls before it takes the step.
"""

from collections.abc import Iterable
from operator import matmul
from typing import Any

import torch
from torch import Tensor


def pull(likelihood: Any, transposed: Any, mix: Any, weights: Any = None, out: Any = None) -> tuple[Any, Any, Any]:
    """`Fπ`, `w / Fπ`, and the pull `Fᵀ(w / Fπ)`, for tensors or a weighted stack of arrays. Shapes follow `@`.

    Several mixes go in the columns of `mix`, (K, G).
    On a training batch the calls cost more than the arithmetic, hence `mv`, and an Fᵀ that is made once for all steps.
    `out` takes Fπ, which spares the solver a copy.

    >>> likelihood, mix = torch.tensor([[0.9, 0.1], [0.7, 0.3]]), torch.tensor([0.5, 0.5])
    >>> mix * pull(likelihood, likelihood.T, mix)[2]
    tensor([1.6000, 0.4000])
    """
    times: Any = torch.mv if mix.ndim == 1 else matmul
    density = times(likelihood, mix) if out is None else times(likelihood, mix, out=out)
    ratio = density.reciprocal() if weights is None else weights / density
    return density, ratio, times(transposed, ratio)


def pull_by_group(blocks: Iterable[tuple[Tensor, Tensor, Tensor]], mixes: Tensor) -> Tensor:
    """The pull on each of the (G, K) `mixes` from its own rows, in time that does not grow with G.

    A block is some rows' F, each one's place among the mixes, and w.
    """
    pulls = torch.zeros_like(mixes)
    for likelihood, index, weights in blocks:
        density = (likelihood * mixes.index_select(0, index)).sum(1)
        pulls.index_add_(0, index, likelihood * (weights / density)[:, None])
    return pulls
