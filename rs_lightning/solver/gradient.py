"""The derivative of the estimated mix, from its optimality condition rather than through the solver's steps."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rs_lightning.solver.curvature import Curvature
from rs_lightning.solver.likelihood import Likelihood

# Directions with less curvature than this are flat: the mix has no derivative along them, and they get none.
_FLAT = 1e-7


class ImplicitPrior(torch.autograd.Function):
    """Pass a solved mix through, with the derivative `(I − D_πR)⁻¹ D R`."""

    @staticmethod
    def forward(ctx: Any, prior: Tensor, logs: Tensor, weights: Tensor | None, smoothing: Tensor, gap: float) -> Tensor:
        ctx.save_for_backward(prior, logs, weights, smoothing)
        ctx.gap = gap
        return prior.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        prior, logs, weights, smoothing = ctx.saved_tensors
        likelihood = Likelihood(logs, weights, smoothing)
        point = likelihood.at(prior)
        present = prior > 0
        grad = torch.where(present, grad, 0)  # the logarithm of a zero share sends back NaN

        # I − D_πR is similar to √π H √π + diag(slack). Where a share has converged, its slack is known exactly.
        rejected = 1 - point.gradient > torch.clamp(prior, min=10 * ctx.gap + 1e-12)
        slack = torch.where(rejected, 1 - point.pull, likelihood.smoothing / prior)
        system = Curvature(likelihood, point, torch.where(present, slack, 1) + _FLAT)
        response = prior.sqrt() * _pseudo_solve(system, prior.sqrt() * (grad - grad @ prior))

        grad_logs = torch.zeros_like(logs)
        grad_weights = prior.new_zeros(len(logs))
        for span, block in likelihood.blocks():
            density, rows = point.density[span], likelihood.rows(span)
            along = torch.mv(block.T, response) / density
            change = torch.addr(response[:, None], prior, along, alpha=-1).mul_(block)
            grad_logs[rows] = change.mul_(likelihood.weights[span] / density).T.to(logs.dtype)
            grad_weights[rows] = along / likelihood.total
        grad_smoothing = torch.where(present, response / prior, 0) / likelihood.total
        return None, grad_logs, None if weights is None else grad_weights, grad_smoothing, None


def _pseudo_solve(system: Curvature, right: Tensor) -> Tensor:
    """Apply `(3p − 2p²) / (λ + ε)`, p = λ / (λ + ε), to each eigenvalue λ: 1/λ where λ ≫ ε, and 0 at λ = 0."""
    first = system.solve(right, 1e-12)
    second = _FLAT * system.solve(first, 1e-12)
    third = _FLAT * system.solve(second, 1e-12)
    return first + second - 2 * third
