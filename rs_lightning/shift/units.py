"""How many rows are worth one independent row, where they come in units such as a customer's or a site's."""

from typing import Any

import numpy as np


class Units:
    """The validation rows' units. New rows are taken to come in units like these.

    Rows in units of `m`, whose values correlate by `r`, are worth one in `1 + r (m - 1)` (Kish's design effect).

    Args:
        codes: Each row's unit, or None if each is its own.
        labels: Each row's class, from 0.
        classes: How many classes there are.
        kept: The rows that will be measured.
    """

    def __init__(self, codes: np.ndarray | None, labels: np.ndarray, classes: int, kept: Any = slice(None)) -> None:
        self._labels, self._classes = labels[kept], classes
        self._cells: np.ndarray | None = None  # a code for each class of each unit, if any unit has two rows
        if codes is None or (sizes := _sizes(codes := np.unique(codes, return_inverse=True)[1])).max(initial=1) == 1:
            return
        cells = np.unique(codes * classes + labels, return_inverse=True)[1]
        self._cells = cells[kept]
        self._mates = [self._means(_sizes(self._cells) - 1), self._means(sizes[kept] - 1)]
        alike = ((_sizes(cells) - 1)[sizes > 1] / (sizes[sizes > 1] - 1)).mean()
        self._fix_labels = alike >= (1 + np.square(np.bincount(labels) / len(labels)).sum()) / 2  # midway from chance

    def rows_per_unit(self, values: np.ndarray) -> np.ndarray:
        """(2, K), by these values of the kept rows: among a class's kept rows, and among new rows of all classes."""
        if self._cells is None:
            return np.ones((2, self._classes))
        # Where a unit all but fixes the label, a file's mix varies by whole units, however the values differ.
        correlation = 1.0 if self._fix_labels else self._correlation(values, self._cells)
        return (1 + correlation * np.array(self._mates)).round(3)

    def _correlation(self, values: np.ndarray, cells: np.ndarray) -> float:
        """Of the ranks of two rows that share a class and a unit. It is pooled, since a rare class has few units."""
        from scipy.stats import rankdata

        ranks = rankdata(values)
        away = ranks - self._means(ranks)[self._labels]
        products = np.square(np.bincount(cells, away)).sum() - away @ away
        squares = np.square(away) @ (_sizes(cells) - 1)
        return float(np.clip(products / squares, 0, 1)) if squares else 0.0

    def _means(self, values: np.ndarray) -> np.ndarray:
        rows = np.bincount(self._labels, minlength=self._classes)
        return np.bincount(self._labels, values, self._classes) / rows.clip(min=1)


def checked_rows_per_unit(stored: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Raises TypeError or ValueError if the state is damaged."""
    values = np.array(stored, dtype=float)
    if values.shape != shape or not (np.isfinite(values) & (values >= 1)).all():
        raise ValueError("its rows per unit do not fit")
    return values


def _sizes(codes: np.ndarray) -> np.ndarray:
    """For each row, how many rows have its code."""
    return np.bincount(codes)[codes]
