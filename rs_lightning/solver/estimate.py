"""The maximum-likelihood class mix, with a certificate of how close it is."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from rs_lightning.errors import InputError, suggestion
from rs_lightning.numerics.mix import as_shares
from rs_lightning.numerics.tensors import as_tensor, nonnegative
from rs_lightning.solver import methods
from rs_lightning.solver.curvature import hessian
from rs_lightning.solver.gradient import ImplicitPrior
from rs_lightning.solver.likelihood import Likelihood, Point, for_float64

# Each method with its default limit on steps.
_METHODS = {
    "accelerated": (methods.accelerated, 200),
    "newton": (methods.newton, 200),
    "em": (methods.plain, 10_000),
}


class ConvergenceWarning(RuntimeWarning):
    """The solver stopped with a gap above the tolerance."""


@dataclass(frozen=True, eq=False)
class PriorEstimate:
    """What `estimate_prior` found.

    Attributes:
        prior: The (K,) mix, in float64: a tensor for a tensor, an array otherwise. It stays on the CPU if the
            input's device has no float64.
        converged: Whether `gap <= tol`.
        steps: How many steps the method took.
        gap: A bound on how far the mean log-likelihood at `prior` lies below its maximum.
        orbit: With `method="em"`, the start and every iterate, (steps + 1, K). Otherwise None.
    """

    prior: Any
    converged: bool
    steps: int
    gap: float
    orbit: Any = field(repr=False)
    _is_unique: Callable[[], bool] = field(repr=False)

    @cached_property
    def identifiable(self) -> bool:
        """Whether no other mix fits as well. Computed on first use, from the input, at the cost of a Newton step."""
        return self._is_unique()


def estimate_prior(
    log_likelihood: Any,
    *,
    weights: Any = None,
    smoothing: Any = 0.0,
    start: Any = None,
    method: str = "accelerated",
    tol: float = 1e-8,
    max_steps: int | None = None,
) -> PriorEstimate:
    """Find the class mix π that maximises `Σ_n weights[n] log Σ_k π[k] F[n,k] + Σ_k smoothing[k] log π[k]`.

    The result has a first derivative in `log_likelihood`, `weights` and `smoothing`.

    >>> estimate_prior(torch.tensor([[0.5, 1.0], [3.0, 1.0]]).log()).prior
    tensor([0.7500, 0.2500], dtype=torch.float64)

    Args:
        log_likelihood: log F, (N, K), up to a constant per row. A tensor on any device, or an array. -inf is allowed.
        weights: (N,) sample weights. Rows of weight 0 are ignored, whatever they hold.
        smoothing: Dirichlet pseudo-counts: one number for every class, or (K,).
        start: (K,) counts or shares to start from, uniform by default. Zeros are lifted, so they trap nothing.
        method: "accelerated", "newton", or "em" for plain iteration with its orbit.
        tol: The gap to stop at.
        max_steps: 200 by default, and 10,000 for "em".
    """
    _check_options(method, tol, max_steps)
    logs = for_float64(as_tensor(log_likelihood, "log_likelihood"))
    if logs.ndim != 2 or logs.shape[1] == 0:
        raise InputError(f"log_likelihood must have shape (samples, classes), but has shape {tuple(logs.shape)}.")
    rows, classes = logs.shape
    if weights is not None:
        weights = nonnegative(weights, "weights", rows, logs.device)
    smoothing = as_tensor(smoothing, "smoothing")
    smoothing = nonnegative(
        smoothing if smoothing.ndim else smoothing.expand(classes), "smoothing", classes, logs.device
    )
    start = as_shares(torch.ones(classes) if start is None else start, classes, "start").to(logs.device)

    advance, default_steps = _METHODS[method]
    max_steps = default_steps if max_steps is None else max_steps
    with torch.no_grad():
        likelihood = Likelihood(logs, weights, smoothing)
        point = _first_point(likelihood, start, tol)
        path = [point.x]
        if point.gap > tol:
            for point in islice(advance(likelihood, point, tol), max_steps):  # noqa: B020
                path.append(point.x)
                if point.gap <= tol:
                    break
    steps, gap = len(path) - 1, point.gap
    if gap > tol:
        warnings.warn(_stopped_early(method, steps, gap, tol), ConvergenceWarning, stacklevel=2)

    mix = point.x / point.x.sum()
    orbit = torch.stack(path) if method == "em" else None
    is_unique = partial(_is_unique, logs.detach(), weights, smoothing.detach(), mix, gap)
    if not isinstance(log_likelihood, Tensor):
        return PriorEstimate(
            mix.numpy().copy(), gap <= tol, steps, gap, orbit if orbit is None else orbit.numpy(), is_unique
        )
    return PriorEstimate(
        ImplicitPrior.apply(mix, logs, weights, smoothing, gap), gap <= tol, steps, gap, orbit, is_unique
    )


def _check_options(method: str, tol: float, max_steps: int | None) -> None:
    if method not in _METHODS:
        raise InputError(f"method must be one of {list(_METHODS)}, not {method!r}.{suggestion(str(method), _METHODS)}")
    if not (isinstance(tol, Real) and tol >= 0):
        raise InputError(f"tol must be a number that is not negative, not {tol!r}.")
    if max_steps is not None and not (isinstance(max_steps, Integral) and max_steps >= 0):
        raise InputError(f"max_steps must be a whole number that is not negative, not {max_steps!r}.")


def _first_point(likelihood: Likelihood, start: Tensor, tol: float) -> Point:
    point = likelihood.at(start)
    if point.gap <= tol or start.min() > 1e-30:
        return point
    lifted = torch.where(start > 1e-30, start, 0.01 / len(start))  # the map never revives a zero
    return likelihood.at(lifted / lifted.sum())


def _stopped_early(method: str, steps: int, gap: float, tol: float) -> str:
    if gap < 1e-13:
        remedy = "That is the limit of float64: raise tol."
    elif method == "accelerated":
        remedy = "Raise max_steps or tol, or add a little smoothing."
    else:
        remedy = 'Use method="accelerated", or raise max_steps.'
    return f"estimate_prior stopped after {steps} steps with a gap of {gap:.1e}, above tol={tol:g}. {remedy}"


@torch.no_grad()
def _is_unique(logs: Tensor, weights: Tensor | None, smoothing: Tensor, mix: Tensor, gap: float) -> bool:
    """Every maximiser gives the same Fπ, so there is just one if the columns that may hold a share are independent."""
    likelihood = Likelihood(logs, weights, smoothing)
    point = likelihood.at(mix)
    # Smoothing pins a class's share, and a gradient below 1 keeps a class at zero in every maximiser.
    movable = (likelihood.smoothing == 0) & (1 - point.gradient <= mix + 10 * gap + 1e-9)
    count = int(movable.sum())
    if count <= 1 or count > len(likelihood.weights):
        return count <= 1
    matrix = hessian(likelihood, point)[movable][:, movable]
    norms = matrix.diagonal().sqrt().clamp(min=1e-150)
    eigenvalues = torch.linalg.eigvalsh(matrix / norms / norms[:, None])
    return bool(eigenvalues[0] > 1e-13 * eigenvalues[-1])
