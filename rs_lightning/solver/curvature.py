"""Linear systems in the likelihood's Hessian, which Newton's steps and the implicit gradient share."""

from collections.abc import Callable

import torch
from torch import Tensor

from rs_lightning.solver.likelihood import Likelihood, Point

_ALWAYS_DENSE, _NEVER_DENSE = 48, 4096  # numbers of classes
_SMALL_PRODUCT = 2**23  # N K² below which a dense solve costs less than the calls of an iterative one
_MOST_PRODUCTS = 2000
_STALE = 0.3  # while no row's Fx has moved by this fraction, an earlier H is close enough in every direction


def hessian(likelihood: Likelihood, point: Point) -> Tensor:
    """`H = Fᵀ diag(w / (Fx)²) F`."""
    result = point.x.new_zeros(len(point.x), len(point.x))
    roots = likelihood.weights.sqrt() / point.density
    for span, block in likelihood.blocks():
        scaled = block * roots[span]
        result.addmm_(scaled, scaled.T)
    return result


class Curvature:
    """The matrix `S = √x H √x + diag(extra)`. Near the optimum its eigenvalues lie in [0, 1].

    With many classes, conjugate gradients need a few passes where forming S costs as much as K / 10. They give way
    to a factorisation once they have cost as much as one, and a system that follows such a one does not try them.
    """

    def __init__(
        self, likelihood: Likelihood, point: Point, extra: Tensor, previous: "Curvature | None" = None
    ) -> None:
        self._likelihood, self._point, self._extra = likelihood, point, extra
        self._scale = point.x.sqrt()
        self._factor: Tensor | None = None
        self._formed: tuple[Tensor, Tensor] | None = previous._formed if previous else None  # H, and its Fx

    def solve(self, right: Tensor, tolerance: float) -> Tensor:
        """`S⁻¹ right`, to a relative residual of `tolerance` or better."""
        classes = len(right)
        small = classes <= _ALWAYS_DENSE or max(len(self._point.density), classes) * classes**2 < _SMALL_PRODUCT
        if self._formed is None and not small:
            solution = self._iterate(right, tolerance)
            if solution is not None:
                return solution
        if self._factor is None:
            density = self._point.density
            if self._formed is None or ((density - self._formed[1]).abs_() > _STALE * density).any():
                self._formed = hessian(self._likelihood, self._point), density
            matrix = self._formed[0] * self._scale * self._scale[:, None]
            matrix.diagonal().mul_(1 + 1e-13).add_(self._extra)  # rounding must not make twin classes indefinite
            self._factor = torch.linalg.cholesky_ex(matrix).L
        return torch.cholesky_solve(right[:, None], self._factor).squeeze(1)

    def _iterate(self, right: Tensor, tolerance: float) -> Tensor | None:
        likelihood, scale = self._likelihood, self._scale
        classes, rows = likelihood.num_classes, max(len(likelihood.weights), 1)
        can_factor = classes <= _NEVER_DENSE
        budget = 8 + int(classes / 10 * (1 + classes / (3 * rows))) if can_factor else _MOST_PRODUCTS
        row_weights = likelihood.weights / self._point.density / self._point.density
        diagonal = torch.zeros_like(right)
        for span, block in likelihood.blocks():
            diagonal.addmv_(block.square(), row_weights[span])
        diagonal = diagonal * self._point.x + self._extra

        def times(vector: Tensor) -> Tensor:
            image, scaled = torch.zeros_like(vector), scale * vector
            for span, block in likelihood.blocks():
                image.addmv_(block, torch.mv(block.T, scaled).mul_(row_weights[span]))
            return image.mul_(scale).addcmul_(self._extra, vector)

        solution, solved = conjugate_gradients(times, diagonal, right, tolerance, budget)
        return solution if solved or not can_factor else None


def conjugate_gradients(
    times: Callable[[Tensor], Tensor], diagonal: Tensor, right: Tensor, tolerance: float, budget: int
) -> tuple[Tensor, bool]:
    """Solve `times(x) = right` in at most `budget` products, and say whether the relative tolerance was met."""
    solution, residual = torch.zeros_like(right), right.clone()
    direction = residual / diagonal
    size = float(residual @ direction)
    goal = tolerance**2 * size
    for _ in range(budget):
        if size <= goal:
            break
        image = times(direction)
        length = size / (direction @ image)
        solution.addcmul_(length, direction)
        residual.addcmul_(length, image, value=-1)
        preconditioned = residual / diagonal
        size, previous = float(residual @ preconditioned), size
        direction = preconditioned.add_(direction, alpha=size / previous)
    return solution, size <= goal
