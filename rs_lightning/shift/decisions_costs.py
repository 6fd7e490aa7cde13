"""What each error costs."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import torch
from torch import Tensor

from rs_lightning.errors import InputError
from rs_lightning.numerics.tensors import as_tensor

COLUMNS = ("true", "predicted", "cost")
_MOST_CELLS = 25_000_000
_FORMS = (
    "costs takes a dict such as {(true, predicted): cost}, a table with the columns true, predicted and cost, or a "
    "matrix with a row per true class."
)


@dataclass(frozen=True)
class Costs:
    """A row of `matrix` for each `listed` true class. For the others, an error costs 1 and a right answer nothing."""

    listed: Tensor
    matrix: Tensor

    @classmethod
    def of(cls, costs: Any, classes: int, column_of: Callable[[Any, str], int]) -> Self:
        entries = _entries(costs)
        if entries is None:
            matrix = as_tensor(costs, f"{_FORMS} The matrix").cpu().double()
            if matrix.shape != (classes, classes) or not matrix.isfinite().all():
                raise InputError(f"{_FORMS} The matrix must hold {classes} × {classes} finite numbers.")
            return cls(torch.arange(classes), matrix)
        given: dict[tuple[int, int], float] = {}
        for true, predicted, cost in entries:
            pair, error = (column_of(true, "costs"), column_of(predicted, "costs")), f"{true!r} as {predicted!r}"
            if pair in given:
                raise InputError(f"costs lists {error} twice. Give it one cost.")
            if not isinstance(cost, Real) or not math.isfinite(cost):
                raise InputError(f"costs gives {cost!r} for {error}. Give a finite number.")
            given[pair] = float(cost)
        rows = {true: row for row, true in enumerate(sorted({true for true, _ in given}))}
        if len(rows) * classes > _MOST_CELLS:
            raise InputError(f"costs may list {_MOST_CELLS // classes:,} true classes at most. Leave out costs of 1.")
        listed = torch.tensor(list(rows), dtype=torch.long)
        matrix = (listed[:, None] != torch.arange(classes)).double()
        for (true, predicted), cost in given.items():
            matrix[rows[true], predicted] = cost
        return cls(listed, matrix)

    def expected(self, probabilities: Tensor) -> Tensor:
        """The expected cost of predicting each class."""
        chances = probabilities.movedim(1, -1)
        unlisted = chances * torch.ones(self.matrix.shape[1]).index_fill(0, self.listed, 0).to(chances)
        of_listed = chances[..., self.listed] @ self.matrix.to(chances)
        return (of_listed + (unlisted.sum(-1, keepdim=True) - unlisted)).movedim(-1, 1)


def _entries(costs: Any) -> Iterable[tuple[Any, ...]] | None:
    """Each (true, predicted, cost), or None for a matrix without names."""
    if hasattr(costs, "columns") or isinstance(costs, Mapping):
        names = set(getattr(costs, "column_names", getattr(costs, "columns", costs)))
        if names >= set(COLUMNS):
            columns = (costs[name].to_numpy() if hasattr(costs[name], "to_numpy") else costs[name] for name in COLUMNS)
            return zip(*columns, strict=True)
    if hasattr(costs, "to_dict") and hasattr(costs, "index"):  # pandas, with the classes as its index
        costs = costs.to_dict("index") if costs.ndim == 2 else costs.to_dict()
    if not isinstance(costs, Mapping):
        return None
    if all(isinstance(row, Mapping) for row in costs.values()):
        return [(true, predicted, cost) for true, row in costs.items() for predicted, cost in row.items()]
    if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in costs):
        raise InputError(_FORMS)
    return [(*pair, cost) for pair, cost in costs.items()]
