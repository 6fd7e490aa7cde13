"""How much a model's outputs depend on each column, judged from the outputs alone by a ridge regression."""

import numpy as np

from rs_lightning.shift.columns import BINS, EMPTY, Column, as_numbers

_RIDGE = 0.03  # per row. Columns that say the same thing share the credit.


def relevance(columns: list[Column], values: list[np.ndarray], scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each column, the standard deviation of its part in the (rows, classes) scores, over that of the scores."""
    weights = weights / weights.sum()
    blocks = [_terms(column, column_values) for column, column_values in zip(columns, values, strict=True)]
    spans = np.cumsum([block.shape[1] for block in blocks])[:-1]
    design, targets = (_centred(matrix, weights) for matrix in (np.hstack(blocks), _clipped(scores)))
    design /= np.linalg.norm(design, axis=0).clip(min=1e-6)
    gram = design.T @ design
    coefficients = np.linalg.solve(gram + _RIDGE * np.eye(len(gram)), design.T @ targets)
    parts = zip(np.split(design, spans, axis=1), np.split(coefficients, spans), strict=True)
    return np.array([np.linalg.norm(terms @ part) for terms, part in parts]) / max(np.linalg.norm(targets), 1e-12)


def _terms(column: Column, values: np.ndarray) -> np.ndarray:
    """A category's indicators. For numbers: the value, its rank and that rank's square, and whether it is missing."""
    bins = column.bins(values)
    if column.edges is None:
        return np.eye(BINS)[bins][:, np.unique(bins)]
    numbers = as_numbers(values)
    present = np.isfinite(numbers)
    if not present.any():
        return np.zeros((len(bins), 1))
    numbers = np.where(present, numbers, np.median(numbers[present]))
    numbers = _clipped(numbers / max(np.abs(numbers).max(), 1e-300))
    rank = np.where(present, bins - bins[present].mean(), 0)
    return np.column_stack([(numbers - numbers.mean()) / (numbers.std() or 1), rank, rank**2, bins == EMPTY])


def _clipped(values: np.ndarray) -> np.ndarray:
    return values.clip(*np.quantile(values, [0.002, 0.998], axis=0))


def _centred(matrix: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (matrix - weights @ matrix) * np.sqrt(weights)[:, None]
