"""Whether probabilities come true: rows in bins by the probability that they were given."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rs_lightning.metrics.samples import Samples
from rs_lightning.metrics.units import UnitCounts

_LOG_EDGES = (1e-5, 3e-5, 1e-4, 3e-4, 0.001, 0.003, 0.01, 0.03, 0.1, 0.25, 0.5, 0.8)
_EVEN_EDGES = tuple(step / 15 for step in range(1, 15))
_MOST_BANDS = 3
_FEWEST_ROWS_IN_A_BIN = 10
_ALWAYS_TOLD_APART = 2e-4  # bins above this probability stay apart in a small test set too


class Bins(NamedTuple):
    """The bins that have rows, from the highest probability down."""

    probability: np.ndarray  # the mean
    came_true: np.ndarray
    rows: np.ndarray
    effective: np.ndarray  # how many independent rows they are worth


class Reliability:
    """Bins on a log scale for every class's probability, and even ones for that of each row's likeliest class.

    Classes of like size share their bins in `bands`, where a row counts once for each class.
    """

    def __init__(self, train_counts: Sequence[int]) -> None:
        by_size = np.argsort(-np.array(train_counts), kind="stable")
        self.bands = np.array_split(by_size, min(len(by_size), _MOST_BANDS))
        self._band_of = torch.empty(len(by_size), dtype=torch.long)
        for band, members in enumerate(self.bands):
            self._band_of[members] = band
        self._classes = _Binned(_LOG_EDGES, len(self.bands))
        self._likeliest = _Binned(_EVEN_EDGES, 1)

    def add(self, samples: Samples) -> None:
        probabilities = samples.logits.float().softmax(1).nan_to_num_(0.0).contiguous()
        came_true = samples.labels[:, None] == torch.arange(len(self._band_of))
        self._classes.add(samples, probabilities, came_true, self._band_of)
        confidence, likeliest = probabilities.max(1)
        self._likeliest.add(samples, confidence, likeliest == samples.labels, 0)

    def of_band(self, band: int) -> Bins:
        return self._classes.bins(band)

    def of_likeliest(self) -> Bins:
        return self._likeliest.bins(0)


class _Binned:
    """Several series of bins with the same edges."""

    def __init__(self, edges: Sequence[float], series: int) -> None:
        self._edges, self._width = torch.tensor(edges), len(edges) + 1
        self._sums = np.zeros((3, series * self._width))  # of the probabilities, of those that came true, and of 1
        self._units = UnitCounts(series * self._width)

    def add(self, samples: Samples, probabilities: Tensor, came_true: Tensor, series: Tensor | int) -> None:
        cells = torch.bucketize(probabilities, self._edges, right=True).add_(series * self._width)
        self._units.add(samples, cells, came_true)
        rows = samples.counted_index()
        places, given, true = (values[rows].numpy().ravel() for values in (cells, probabilities, came_true))
        size = self._sums.shape[1]
        self._sums += [
            np.bincount(own, by, size) for own, by in ((places, given), (places[true], None), (places, None))
        ]

    def bins(self, series: int) -> Bins:
        """A thin bin joins the next lower, and so do probabilities too small for so few rows to tell apart."""
        size = self._sums.shape[1]
        joined, first, held = np.arange(size), 0, 0
        own = np.arange(series * self._width, (series + 1) * self._width)[::-1]
        smallest = min(1 / max(self._sums[2, own].sum(), 1), _ALWAYS_TOLD_APART)
        for cell, upper in zip(own, [1, *self._edges.flip(0).tolist()], strict=True):
            if upper > smallest and not 0 < held < _FEWEST_ROWS_IN_A_BIN:
                first, held = cell, 0
            joined[cell] = first
            held += self._sums[2, cell]
        probability, came_true, rows = (np.bincount(joined, sums, size) for sums in self._sums)
        kept = own[rows[own] > 0]
        effective = self._units.effective(rows, joined)
        return Bins(probability[kept] / rows[kept], came_true[kept], rows[kept], effective[kept])
