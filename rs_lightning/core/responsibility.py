"""C steps of the responsibility map on one batch, with a closed-form gradient, and their limit.

With F = softmax(logits), a step is

    z = F π,    w = weight / z,    g = Fᵀ w,    π ← anchor + π ⊙ g

where `weight` is 1/(N+M) for a counted sample and `anchor` is M π₀/(N+M). Each step is two matrix-vector
products. Beside F, only O(C(N+K)) numbers are kept for the backward pass.

Both functions here give `logits + log π_C`, then without gradient π_C, and π ⊙ g of the first and of the last step.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rs_lightning.core.backend import Array, like, log, plain_arithmetic, stack, tensor
from rs_lightning.core.mix import add_per_class
from rs_lightning.core.products import matrix_vector, outer_sum, vector_matrix
from rs_lightning.core.ranks import join_over_ranks, sum_over_ranks_


class Steps(torch.autograd.Function):
    """Takes logits with the classes on dim 1, and a flat mask of the counted samples or None."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, mask: Tensor | None, weight: Array, start: Array, anchor: Array, steps: int
    ) -> tuple[Tensor, Array, Array, Array]:
        likelihood = _softmax_rows(logits)
        if mask is not None:
            likelihood.masked_fill_(~mask[:, None], 1.0)  # padding may hold NaN, which a weight of 0 would not hide
        matrix, prior, orbit = like(start, likelihood), start, []
        for _ in range(steps):
            z = matrix_vector(matrix, prior)
            w = weight / z
            g = sum_over_ranks_(vector_matrix(w, matrix))
            orbit.append((prior, z, w, g))
            last = prior * g
            prior = anchor + last
        ctx.save_for_backward(likelihood)
        ctx.orbit = orbit
        ctx.result = prior
        by_products = anchor + last, start * orbit[0][3], last
        if isinstance(prior, Tensor):
            ctx.mark_non_differentiable(*by_products)
        return add_per_class(logits, log(prior)), *by_products

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
        (likelihood,) = ctx.saved_tensors
        matrix, left, right = like(ctx.result, likelihood), [], []
        with plain_arithmetic(matrix):
            d = sum_over_ranks_(like(matrix, grad.sum([0, *range(2, grad.ndim)])) / ctx.result)
            for step in reversed(range(len(ctx.orbit))):
                prior, z, w, g = ctx.orbit[step]
                h = d * prior
                u = -matrix_vector(matrix, h) * w / z
                left += [w, u]
                right += [h, prior]
                if step:
                    d = d * g + sum_over_ranks_(vector_matrix(u, matrix))
        # The steps' gradients in F form one rank-2C product. The map ignores the scale of each row of F, so the
        # softmax's own gradient reduces to a multiplication by F.
        with plain_arithmetic(likelihood):
            through_prior = outer_sum(tensor(stack(left)), tensor(stack(right)), likelihood).mul_(likelihood)
        return _shaped_like(grad, through_prior).add_(grad), None, None, None, None, None


def _softmax_rows(logits: Tensor) -> Tensor:
    """An (N, K) matrix. For images it is stored class by class, so that every pass runs along the pixels."""
    return logits.softmax(1) if logits.ndim == 2 else logits.transpose(0, 1).softmax(0).flatten(1).t()


def _shaped_like(logits: Tensor, rows: Tensor) -> Tensor:
    return rows if logits.ndim == 2 else rows.t().view(logits.transpose(0, 1).shape).transpose(0, 1)


@torch.compiler.disable
def fixed_point(logits: Tensor, weight: Any, start: Tensor, anchor: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The limit of `Steps`, by the solver and its implicit gradient. Every rank solves the joined batch."""
    from rs_lightning.core.solver import estimate_prior

    rows = logits.movedim(1, -1).flatten(0, -2)
    weight = weight * rows.new_ones(len(rows))
    rows = join_over_ranks(torch.where(weight[:, None] > 0, rows, 0.0))
    weight = join_over_ranks(weight[:, None])[:, 0]
    mix = start
    if weight.any() and rows.amax(1).isfinite().all():
        mix = estimate_prior(rows, weights=weight / weight.max(), smoothing=anchor / weight.max()).prior
        mix = torch.maximum(mix.to(start.dtype), anchor)
    first, last = (weight @ (rows.detach() + prior.log()).softmax(1) for prior in (start, mix.detach()))
    return add_per_class(logits, mix.log()), mix.detach(), first, last
