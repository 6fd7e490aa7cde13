"""Dealing rows into parts that have the same class mix, while rows of one unit, such as a patient, stay together."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_PLACED_SINGLY = 5000  # the weightiest units; the others are too light for one's place to matter
_GOLDEN = (5**0.5 - 1) / 2
_URGENT = 1e6


def deal_folds(labels: np.ndarray, units: np.ndarray | None, count: int, seed: int) -> np.ndarray:
    """A fold for each row, from 0 to below `count`. With fewer rows or units than folds, some folds stay empty."""
    if units is not None or np.bincount(labels).max() < count:
        units = np.arange(len(labels)) if units is None else units
        return deal_units(labels, units, [1 / count] * count, np.random.default_rng(seed))
    from sklearn.model_selection import StratifiedKFold

    folds = np.empty(len(labels), dtype=np.int64)
    with warnings.catch_warnings(action="ignore"):  # of classes with fewer rows than folds
        for fold, (_, rows) in enumerate(
            StratifiedKFold(count, shuffle=True, random_state=seed % 2**32).split(labels, labels)
        ):
            folds[rows] = fold
    return folds


def deal_units(
    labels: np.ndarray, units: np.ndarray, shares: Sequence[float], stream: np.random.Generator
) -> np.ndarray:
    """An index into `shares` for each row, such that every part has about its share of every class.

    The rule is that of scikit-learn's StratifiedGroupKFold, which makes only equal parts, and needs a long loop and a
    dense table of units by classes where there are many of either.
    """
    from scipy.sparse import csr_array

    units = np.unique(units, return_inverse=True)[1]
    # Each unit's share of each class, and in a last column its share of all rows.
    columns = np.concatenate([labels, np.full(len(labels), labels.max() + 1)])
    weights = csr_array((1 / np.bincount(columns)[columns], (np.tile(units, 2), columns)))
    heft = np.sqrt(weights.power(2).sum(axis=1))
    order = np.argsort(-heft * stream.uniform(0.5, 1, len(heft)))  # the seed matters even where no two units tie
    heavy, light = order[:_PLACED_SINGLY], order[_PLACED_SINGLY:]

    parts = np.empty(len(heft), dtype=np.int64)
    by_rarity = np.argsort(-np.bincount(labels)[labels], kind="stable")
    rarest = np.empty_like(parts)
    rarest[units[by_rarity]] = labels[by_rarity]
    light = light[np.argsort(rarest[light], kind="stable")]
    # Steps of the golden ratio spread any run of neighbours, and so each class, evenly over the parts.
    parts[light] = np.searchsorted(np.cumsum(shares)[:-1], (stream.random() + _GOLDEN * np.arange(len(light))) % 1)
    held = np.stack([weights[light[parts[light] == part]].sum(axis=0) for part in range(len(shares))])
    parts[heavy] = _place(weights[heavy], held, np.array(shares))
    return parts[units]


def _place(weights: "csr_array", held: np.ndarray, shares: np.ndarray) -> list[int]:
    """Give each unit in turn to the part where it adds least to Σ (held − share)² / share."""
    to_come = np.bincount(weights.indices, minlength=held.shape[1])
    parts = []
    for start, end in zip(weights.indptr[:-1], weights.indptr[1:], strict=True):
        classes, weight = weights.indices[start:end], weights.data[start:end]
        cost = (2 * (held[:, classes] - shares[:, None]) + weight) @ weight / shares
        # A class's last units go to the parts that still lack it, the largest part first.
        lacking = held[:, classes] == 0
        urgent = lacking @ (lacking.sum(axis=0) >= to_come[classes]).astype(float)
        parts.append(int(np.argmin(cost - _URGENT * shares * urgent)))
        held[parts[-1], classes] += weight
        to_come[classes] -= 1
    return parts
