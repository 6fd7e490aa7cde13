"""Reading the features that come with a model's outputs, and cutting each column into a few bins."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from torch import Tensor

from rs_lightning.errors import InputError
from rs_lightning.numerics.class_names import is_missing

BINS = 13
EMPTY = BINS - 1  # the bin of missing values
_OTHER = BINS - 2  # that of rare and new categories
_QUANTILES = (0.02, 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 0.98)
_LEAST_CATEGORY = 5  # rows. A rarer value could identify somebody, and is not stored.


class Features:
    """An array, or a data frame of any library. `names` is None if the columns have none."""

    def __init__(self, features: Any) -> None:
        self.names: list[str] | None = None
        if hasattr(features, "columns"):
            self._keys = list(features.columns)
            self.names = [str(key) for key in self._keys]
            if len(set(self.names)) < len(self.names):
                raise InputError("features has two columns of the same name. Rename or drop one.")
        else:
            features = features.detach().cpu().double() if isinstance(features, Tensor) else features
            features = np.asarray(features, dtype=object if isinstance(features, list | tuple) else None)
            features = features[:, None] if features.ndim == 1 else features
            if features.ndim != 2:
                raise InputError("features must be a data frame, or a dense array of shape (rows, columns).")
        self._table = features
        self.rows, self.width = features.shape

    def values(self, position: int) -> np.ndarray:
        """Floats with NaN where missing, or objects if the column holds categories."""
        column = self._table[:, position] if self.names is None else self._table[self._keys[position]]
        if str(column.dtype) == "category":
            return np.asarray(column, dtype=object)
        values = np.asarray(column)
        if values.dtype.kind in "mM":
            return np.where(np.isnat(values), np.nan, values.astype(f"{values.dtype.kind}8[s]").astype(float))
        if values.dtype.kind in "biuf":
            return values.astype(float)
        if any(isinstance(value, str | bytes) for value in values):
            return values.astype(object)
        numbers = as_numbers(values)
        return values if np.isinf(numbers).any() else numbers


def as_numbers(values: np.ndarray) -> np.ndarray:
    """What is no number counts as infinite, so that it lies beyond every range."""
    if values.dtype != object:
        return values

    def number(value: Any) -> float:
        try:
            return np.nan if is_missing(value) else float(value)
        except (TypeError, ValueError):
            return np.inf

    return np.array([number(value) for value in values], dtype=float)


@dataclass(frozen=True)
class Column:
    """The bins of one column. Those of numbers lie between `edges`, and the outermost are far beyond the usual."""

    name: str
    position: int
    edges: list[float] | None = None
    categories: list[str] | None = None

    @classmethod
    def fit(cls, name: str, position: int, values: np.ndarray, weights: np.ndarray) -> Self:
        if values.dtype == object:
            texts, which, counts = np.unique(_texts(values), return_inverse=True, return_counts=True)
            order = np.argsort(-np.bincount(which, weights), kind="stable")
            common = [str(texts[i]) for i in order if texts[i] and counts[i] >= _LEAST_CATEGORY]
            return cls(name, position, categories=common[:_OTHER])
        present = np.isfinite(values)
        distinct, which = np.unique(values[present].clip(-1e300, 1e300), return_inverse=True)
        if len(distinct) == 0:
            return cls(name, position, edges=[])
        mass = np.bincount(which, weights[present]) / weights[present].sum()
        # An edge lies midway between two values, so that rounding cannot carry a common value over it.
        between, below = (distinct[1:] + distinct[:-1]) / 2, mass.cumsum()[:-1]
        inner = {float(between[np.abs(below - level).argmin()]) for level in _QUANTILES if len(between)}
        margin = (distinct[-1] - distinct[0]) / 4 or max(abs(distinct[0]), 1) * 1e-3
        return cls(name, position, edges=[float(distinct[0] - margin), *sorted(inner), float(distinct[-1] + margin)])

    @classmethod
    def restored(cls, state: Mapping[str, Any], width: int) -> Self:
        name, position = str(state["name"]), int(state["position"])
        if not 0 <= position < width or len(state["edges"] or state["categories"] or []) > _OTHER:
            raise ValueError(f"its column {name!r} does not fit")
        if state["edges"] is None:
            return cls(name, position, categories=[str(category) for category in state["categories"]])
        return cls(name, position, edges=[float(edge) for edge in state["edges"]])

    def bins(self, values: np.ndarray) -> np.ndarray:
        if self.edges is None:
            index = {category: i for i, category in enumerate(self.categories or [])} | {"": EMPTY}
            return np.array([index.get(text, _OTHER) for text in _texts(values)], dtype=np.uint8)
        numbers = as_numbers(values)
        return np.where(np.isnan(numbers), EMPTY, np.searchsorted(self.edges, numbers)).astype(np.uint8)

    def change(self, found: np.ndarray, expected: np.ndarray) -> str:
        """How the bins' shares differ from those expected, in words that follow the column's name."""
        places = {"is empty": [EMPTY]}
        if self.edges is None:
            places["holds a new or rare value"] = [_OTHER]
        elif self.edges:
            top, tail = len(self.edges), len(self.edges) > len(_QUANTILES)  # whether the next bins hold 2% only
            places["lies below its usual range"] = [0, 1] if tail else [0]
            places["lies above its usual range"] = [top - 1, top] if tail else [top]
        moved = np.abs(found - expected).sum() / 2
        for words, bins in places.items():
            share, usual = found[bins].sum(), expected[bins].sum()
            if share - usual > moved / 2:
                return f"{words} in {share:.0%} of the rows, where {usual:.0%} would be usual"
        if found.max() > 0.98 and moved > 0.5:  # a model that never saw gaps fills them with one value
            return "is empty, or has lost its spread"
        return f"has moved: {moved:.0%} of its values are out of place"


def _texts(values: np.ndarray) -> list[str]:
    return [value if isinstance(value, str) else "" if is_missing(value) else _text(value) for value in values]


def _text(value: Any) -> str:
    """A category as stored states spell it, where 1.0 and 1 are the same."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(int(value) if isinstance(value, float | np.floating) and float(value).is_integer() else value)
