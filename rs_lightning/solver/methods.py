"""The solver's three methods. Each yields one point per step, and ends only if it can get no further."""

from collections.abc import Iterator

import torch
from torch import Tensor

from rs_lightning.solver.curvature import Curvature, hessian
from rs_lightning.solver.likelihood import Likelihood, Point

_ROUNDING = 1e-15  # a rise of the objective that float64 cannot tell from none
_HALVINGS = 40


def plain(likelihood: Likelihood, point: Point, tol: float) -> Iterator[Point]:
    """Iterate the responsibility map, which is EM."""
    while True:
        point = likelihood.iterate(point)
        yield point


def newton(likelihood: Likelihood, point: Point, tol: float) -> Iterator[Point]:
    """Newton's method with an active set and a line search."""
    counts = likelihood.smoothing
    while True:
        # Newton's steps can only double a share that is far too small. The map restores it at once.
        point = likelihood.iterate(point)
        matrix = hessian(likelihood, point)
        matrix.diagonal().add_(torch.where(counts > 0, counts / point.x / point.x, 0))
        matrix.diagonal().mul_(1 + 1e-11).add_(1e-11)  # twin and all-zero classes make it singular
        # No share of the optimum lies below its pseudo-count.
        step = _bounded_step(matrix, 1 - point.gradient, (counts - point.x).clamp_(max=0))
        found = _line_search(likelihood, point, step, counts, 1.0)
        if found is None:
            return
        point = found[0]
        yield point


def _bounded_step(matrix: Tensor, slope: Tensor, lowest: Tensor) -> Tensor:
    """Minimise `slope·d + d·matrix·d / 2` over d ≥ lowest, by an active set with projected searches."""
    step = torch.zeros_like(slope)
    free = (lowest < 0) | (slope < 0)
    for _ in range(10 * len(slope)):
        gradient = slope + matrix @ step
        move = torch.zeros_like(step)
        move[free] = -torch.linalg.solve(matrix[free][:, free], gradient[free])
        reach = torch.where(move < 0, (lowest - step) / move, torch.inf)
        nearest = float(reach.min())
        if nearest >= 1:
            step = step + move
            released = ~free & (slope + matrix @ step < -1e-14)
            if not released.any():
                break
            free |= released
            continue
        # Going past the nearest bound, and projecting, can settle many classes at once.
        lengths = step.new_tensor([max(nearest, 0.5**power) for power in range(12)] + [nearest])
        changes = torch.maximum(lengths[:, None] * move, lowest - step)
        best = (changes @ gradient + ((changes @ matrix) * changes).sum(1) / 2).argmin()
        blocked = reach <= lengths[best]
        step = torch.where(blocked, lowest, step + changes[best])
        free &= ~blocked
    return torch.maximum(step, lowest)


def accelerated(likelihood: Likelihood, point: Point, tol: float) -> Iterator[Point]:
    """A primal-dual interior-point method: Newton's steps under extra pseudo-counts that shrink to nothing.

    At the optimum `slack = 1 − pull` and `x · slack = a`. Following the slack as a variable of its own lets a share
    fall by orders of magnitude in one step, and leaves no active set to guess.
    """
    classes, smoothing = likelihood.num_classes, likelihood.smoothing
    for _ in range(2):
        point = likelihood.iterate(point)
        yield point
    barrier = 0.01 * min(point.gap, 1.0) / classes
    point = likelihood.at(point.x + barrier)
    slack = torch.maximum(1 - point.pull, (smoothing + barrier) / point.x)
    system, extra_steps = None, 0
    while True:
        counts = smoothing + barrier
        descent = point.pull + counts / point.x - 1
        scale = point.x.sqrt()
        system = Curvature(likelihood, point, slack, system)
        step = scale * system.solve(scale * descent, min(0.1, max(point.gap, 1e-8) ** 0.5))

        keep = min(0.01, max(point.gap, 1e-8))  # the least fraction of a share or a slack that a step leaves
        slack = torch.maximum((counts - slack * step) / point.x, keep * slack)
        found = _interior_step(likelihood, point, step, counts, keep)
        if found is None:
            yield point
            return
        point, length = found
        if length > 0.5:
            barrier = max(min(barrier, min(0.1, point.gap) * point.gap / classes), 1e-30)

        if point.gap > tol:
            yield point
        elif (settled := _settle(likelihood, point)).gap <= tol:
            yield settled
        elif (extra_steps := extra_steps + 1) > 3:  # until then, a further step may let the boundary be reached
            yield point


def _interior_step(
    likelihood: Likelihood, point: Point, step: Tensor, counts: Tensor, keep: float
) -> tuple[Point, float] | None:
    """Take the whole step with only the overshooting shares held back, or failing that a part of it."""
    fall = float((-step / point.x).max())
    if fall <= 1 - keep:
        return _line_search(likelihood, point, step, counts, 1.0)
    trial = likelihood.at(torch.maximum(point.x + step, 0.01 * point.x))
    if likelihood.rise(point, trial, counts) < 0:
        return trial, 1.0
    return _line_search(likelihood, point, step, counts, (1 - keep) / fall)


def _settle(likelihood: Likelihood, point: Point) -> Point:
    """Put the classes that the data reject at their limit, which is exactly 0 without smoothing."""
    slack = 1 - point.pull * point.x.sum()
    rejected = point.x < slack
    if not rejected.any():
        return point
    return likelihood.at(torch.where(rejected, likelihood.smoothing / slack, point.x))


def _line_search(
    likelihood: Likelihood, point: Point, step: Tensor, counts: Tensor, length: float
) -> tuple[Point, float] | None:
    """Halve a step until the objective falls by a fair part of what its slope promised."""
    slope = float((1 - point.pull - torch.where(counts > 0, counts / point.x, 0)) @ step)
    for _ in range(_HALVINGS):
        trial = likelihood.at(torch.add(point.x, step, alpha=length).clamp_(min=likelihood.smoothing / 2))
        if trial.gap < torch.inf and likelihood.rise(point, trial, counts) <= 1e-4 * length * slope + _ROUNDING:
            return trial, length
        length /= 2
    return None
