"""C steps of the responsibility map on one batch, with a closed-form gradient, and their limit.

With F = softmax(logits), a step is

    z = F π,    w = weight / z,    g = Fᵀ w,    π ← anchor + π ⊙ g

where `weight` is 1/(N+M) for a counted sample and `anchor` is M π₀/(N+M). Each step is two matrix-vector
products. Beside F, only O(C(N+K)) numbers are kept for the backward pass.

Logits have their classes on dim 1, and `mask` is flat, or None. `steps` and `fixed_point` both give
`logits + log π_C`, then without gradient π_C, and π ⊙ g of the first and of the last step.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rs_lightning.mix import add_per_class
from rs_lightning.ranks import join_over_ranks, sum_over_ranks_
from rs_lightning.solver.estimate import estimate_prior


def steps(
    logits: Tensor, mask: Tensor | None, weight: Any, start: Tensor, anchor: Tensor, count: int, gradient: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    if gradient:
        return _Steps.apply(logits, mask, weight, start, anchor, count)
    mix, first, last = _iterate(_likelihood(logits.detach(), mask), weight, start, anchor, count)[:3]
    return add_per_class(logits, mix.log()), mix, first, last


def _iterate(
    likelihood: Tensor, weight: Any, start: Tensor, anchor: Tensor, count: int
) -> tuple[Tensor, Tensor, Tensor, list[tuple[Tensor, Tensor, Tensor, Tensor]]]:
    prior, orbit = start, []
    for _ in range(count):
        z = likelihood.mv(prior)
        w = weight / z
        g = sum_over_ranks_(likelihood.t().mv(w))
        orbit.append((prior, z, w, g))
        prior = anchor.addcmul(prior, g)
    return prior, start * orbit[0][3], orbit[-1][0] * g, orbit


class _Steps(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, mask: Tensor | None, weight: Any, start: Tensor, anchor: Tensor, count: int
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        likelihood = _likelihood(logits, mask)
        mix, first, last, ctx.orbit = _iterate(likelihood, weight, start, anchor, count)
        ctx.save_for_backward(likelihood, mix)
        ctx.mark_non_differentiable(mix, first, last)
        return add_per_class(logits, mix.log()), mix, first, last

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
        likelihood, mix = ctx.saved_tensors
        left, right = [], []
        with full_precision(likelihood):
            d = sum_over_ranks_(grad.sum([0, *range(2, grad.ndim)])) / mix
            for step in reversed(range(len(ctx.orbit))):
                prior, z, w, g = ctx.orbit[step]
                h = d * prior
                u = likelihood.mv(h).mul_(w).div_(z).neg_()
                left += [w, u]
                right += [h, prior]
                if step:
                    d = sum_over_ranks_(likelihood.t().mv(u)).addcmul_(d, g)
            # The steps' gradients in F form one rank-2C product. The map ignores the scale of each row of F, so the
            # softmax's own gradient reduces to a multiplication by F.
            through_prior = _outer_sum(torch.stack(left), torch.stack(right), likelihood, grad.shape)
        return through_prior.add_(grad), *[None] * 5


def full_precision(values: Tensor) -> AbstractContextManager[Any]:
    """Keeps autocast from computing on these values in half precision."""
    device = values.device.type
    casting = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    return torch.autocast(device, enabled=False) if casting else nullcontext()


def _likelihood(logits: Tensor, mask: Tensor | None) -> Tensor:
    """F as an (N, K) matrix. For images it is stored class by class, so that every pass runs along the pixels."""
    rows = logits.softmax(1) if logits.ndim == 2 else logits.transpose(0, 1).softmax(0).flatten(1).t()
    # Padding may hold NaN, which a weight of 0 would not hide.
    return rows if mask is None else rows.masked_fill_(~mask[:, None], 1.0)


def _outer_sum(left: Tensor, right: Tensor, likelihood: Tensor, shape: torch.Size) -> Tensor:
    """`leftᵀ right ⊙ F`, stored as F is, and shaped like the logits."""
    if len(shape) == 2:
        return (left.t() @ right).mul_(likelihood)
    return (right.t() @ left).mul_(likelihood.t()).view(shape[1], shape[0], *shape[2:]).transpose(0, 1)


@torch.compiler.disable
def fixed_point(
    logits: Tensor, weight: Any, start: Tensor, anchor: Tensor, gradient: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The limit of `steps`, by the solver and its implicit gradient. Every rank solves the joined batch."""
    rows = (logits if gradient else logits.detach()).movedim(1, -1).flatten(0, -2)
    weight = weight * rows.new_ones(len(rows))
    rows = join_over_ranks(torch.where(weight[:, None] > 0, rows, 0.0))
    weight = join_over_ranks(weight[:, None])[:, 0]
    mix = start
    if weight.any() and rows.amax(1).isfinite().all():
        mix = estimate_prior(rows, weights=weight / weight.max(), smoothing=anchor / weight.max()).prior
        mix = torch.maximum(mix.to(start.dtype), anchor)
    first, last = (weight @ (rows.detach() + prior.log()).softmax(1) for prior in (start, mix.detach()))
    return add_per_class(logits, mix.log()), mix.detach(), first, last
