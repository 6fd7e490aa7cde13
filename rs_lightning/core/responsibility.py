"""C steps of the responsibility map on one batch, with a closed-form gradient.

With F = softmax(logits), a step is

    z = F π,    w = weight / z,    g = Fᵀ w,    π ← anchor + π ⊙ g

where `weight` is 1/(N+M) for a counted sample and `anchor` is M π₀/(N+M). Each step is two matrix-vector
products. Beside F, only O(C(N+K)) numbers are kept for the backward pass.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rs_lightning.core.ranks import sum_over_ranks_


def full_precision(like: Tensor) -> AbstractContextManager[Any]:
    """Keep autocast from running the products in half precision."""
    device = like.device.type
    return (
        torch.autocast(device, enabled=False)
        if device != "meta" and torch.is_autocast_enabled(device)
        else nullcontext()
    )


class Steps(torch.autograd.Function):
    """Maps (N, K) logits to log π_C. Also gives, without gradient, π_C and g of the first and the last step."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, weight: Tensor, start: Tensor, anchor: Tensor, steps: int
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        likelihood = logits.softmax(1)
        transposed = likelihood.t()
        prior, orbit = start, []
        with full_precision(logits):
            for _ in range(steps):
                z = torch.mv(likelihood, prior)
                w = weight / z
                g = sum_over_ranks_(torch.mv(transposed, w))
                orbit += [prior, z, w, g]
                previous, prior = prior, torch.addcmul(anchor, prior, g)
        first, last = start * orbit[3], previous * g
        ctx.save_for_backward(likelihood, prior, *orbit)
        ctx.mark_non_differentiable(prior, first, last)
        ctx.set_materialize_grads(False)
        return prior.log(), prior, first, last

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        likelihood, result, *orbit = ctx.saved_tensors
        transposed = likelihood.t()
        d = sum_over_ranks_(grad / result)
        left, right = [], []
        with full_precision(grad):
            for step in reversed(range(0, len(orbit), 4)):
                prior, z, w, g = orbit[step : step + 4]
                h = d * prior
                u = torch.mv(likelihood, h).mul_(w).div_(z).neg_()
                left += [w, u]
                right += [h, prior]
                if step:
                    d = sum_over_ranks_(torch.mv(transposed, u)).addcmul_(d, g)
            # The steps' gradients in F form one rank-2C product. The map ignores the scale of each row of F,
            # so the softmax's own gradient reduces to a multiplication by F.
            grad_logits = torch.mm(torch.stack(left).t(), torch.stack(right)).mul_(likelihood)
        return grad_logits, None, None, None, None
