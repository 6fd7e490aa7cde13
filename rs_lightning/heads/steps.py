"""C steps of the responsibility map on one batch, with a closed-form gradient, and their limit.

With F = softmax(logits), a step is

    w = mask / (F π),    g = Fᵀ w,    π ← anchor + π ⊙ g

where `anchor` is M π₀, and π ⊙ g is the sum of the responsibilities. That sum ignores the scale of π, so π is divided
by `total`, N + M, only at the end. Each step is two matrix-vector products. Beside F, only O(C(N+K)) numbers are kept
for the backward pass.

Logits have their classes on dim 1, and `mask` is flat, or None. `steps` and `fixed_point` both give
`logits + log π_C`, then without gradient π_C, and π ⊙ g of the first and of the last step.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rs_lightning.numerics.mix import add_per_class
from rs_lightning.numerics.ranks import join_over_ranks, sum_over_ranks_
from rs_lightning.solver.estimate import estimate_prior
from rs_lightning.solver.responsibility import pull


def steps(
    logits: Tensor, mask: Tensor | None, start: Tensor, anchor: Tensor, total: Any, count: int, gradient: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    if gradient:
        return _Steps.apply(logits, mask, start, anchor, total, count)
    end, first, last, _ = _iterate(_likelihood(logits.detach(), mask), mask, start, anchor, count)
    mix = end / total
    return add_per_class(logits, mix.log()), mix, first, last


def _iterate(
    likelihood: Tensor, mask: Tensor | None, start: Tensor, anchor: Tensor, count: int
) -> tuple[Tensor, Tensor, Tensor, list[tuple[Tensor, Tensor, Tensor]]]:
    prior, orbit, transposed = start, [], likelihood.t()
    for _ in range(count):
        _, w, g = pull(likelihood, transposed, prior, mask)
        sum_over_ranks_(g)
        orbit.append((prior, w, g))
        prior = anchor.addcmul(prior, g)
    return prior, start * orbit[0][2], orbit[-1][0] * g, orbit


class _Steps(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, mask: Tensor | None, start: Tensor, anchor: Tensor, total: Any, count: int
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        likelihood = _likelihood(logits, mask)
        end, first, last, ctx.orbit = _iterate(likelihood, mask, start, anchor, count)
        mix = end / total
        ctx.save_for_backward(likelihood, end)
        ctx.mark_non_differentiable(mix, first, last)
        return add_per_class(logits, mix.log()), mix, first, last

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
        likelihood, end = ctx.saved_tensors
        left, right, transposed = [], [], likelihood.t()
        with full_precision(likelihood):
            d = sum_over_ranks_(grad.sum([0, *range(2, grad.ndim)])) / end
            for step in reversed(range(len(ctx.orbit))):
                prior, w, g = ctx.orbit[step]
                h = d * prior
                u = likelihood.mv(h).mul_(w).mul_(w).neg_()
                left += [w, u]
                right += [h, prior]
                if step:
                    d = sum_over_ranks_(transposed.mv(u)).addcmul_(d, g)
            # The steps' gradients in F form one rank-2C product. The map ignores the scale of each row of F, so the
            # softmax's own gradient reduces to a multiplication by F.
            through_prior = _outer_sum(torch.stack(left), torch.stack(right), likelihood, grad.shape)
        return through_prior.add_(grad), *[None] * 5


def full_precision(values: Tensor) -> AbstractContextManager[Any]:
    """Keeps autocast from computing on these values in half precision."""
    device = values.device.type
    available = torch.compiler.is_compiling() or torch.amp.is_autocast_available(device)  # torch 2.11 cannot trace this
    casting = available and torch.is_autocast_enabled(device)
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


def fixed_point(*arguments: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The limit of `steps`, by the solver and its implicit gradient. Every rank solves the joined batch."""
    return torch.compiler.disable(_fixed_point)(*arguments)  # as a decorator, this would load the compiler on import


def _fixed_point(
    logits: Tensor, mask: Tensor | None, start: Tensor, anchor: Tensor, total: Any, gradient: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    rows = (logits if gradient else logits.detach()).movedim(1, -1).flatten(0, -2)
    weight = rows.new_ones(len(rows)) if mask is None else mask.to(rows.dtype)
    rows = join_over_ranks(torch.where(weight[:, None] > 0, rows, 0.0))
    weight = join_over_ranks(weight[:, None])[:, 0]
    mix = start
    if weight.any() and rows.amax(1).isfinite().all():
        mix = estimate_prior(rows, weights=weight, smoothing=anchor).prior
        mix = torch.maximum(mix.to(start.dtype).to(start.device), anchor / total)
    first, last = (weight @ (rows.detach() + prior.log()).softmax(1) for prior in (start, mix.detach()))
    return add_per_class(logits, mix.log()), mix.detach(), first, last
