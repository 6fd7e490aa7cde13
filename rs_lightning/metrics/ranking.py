"""How well each class's probability ranks its rows above the rest: average precision and ROC-AUC.

Both need only the number of negatives above and at each positive's score. `Ranking` counts those exactly, and a
histogram counts them in bounded memory.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_SCORES_AT_ONCE = 2**16  # so that a block's intermediate values stay in the cache


class Curve(NamedTuple):
    """One class against the rest, at each score that a positive has, from the highest."""

    positives: np.ndarray  # with that score
    above: np.ndarray  # negatives with a higher one
    tied: np.ndarray  # negatives with the same
    negatives: int

    def precision_and_recall(self) -> tuple[np.ndarray, np.ndarray]:
        found = self.positives.cumsum()
        return found / (found + self.above + self.tied), found / found[-1]

    def average_precision(self) -> float:
        if not len(self.positives):
            return math.nan
        return (self.precision_and_recall()[0] * self.positives).sum() / self.positives.sum()

    def roc_auc(self) -> float:
        pairs = float(self.positives.sum()) * self.negatives
        return 1 - ((self.above + self.tied / 2) * self.positives).sum() / pairs if pairs else math.nan


def log_probabilities(logits: Tensor) -> Tensor:
    """As `log_softmax`, but a probability near 1 keeps its distance from 1, so that confident rows stay in order."""
    largest, likeliest = logits.max(1, keepdim=True)
    gaps = (logits - largest).contiguous()
    return gaps.sub_(gaps.exp().scatter_(1, likeliest, 0.0).sum(1, keepdim=True).log1p())


class Ranking:
    """Exact curves from two passes over the rows, in float64 on the CPU. It keeps a few numbers for each row."""

    def __init__(self, classes: int) -> None:
        # One buffer: small arrays that outlive their blocks fragment the heap, by gigabytes with 10,000 classes.
        self._positives = bytearray()
        self._negatives = np.zeros(classes, np.int64)

    def add_positives(self, logits: Tensor, labels: Tensor) -> None:
        """The first pass."""
        for scores, own in _blocks(logits, labels):
            self._positives += _keys(own, scores[np.arange(len(own)), own]).tobytes()

    def add_negatives(self, logits: Tensor, labels: Tensor) -> None:
        """The second pass, in any order."""
        self._negatives += len(labels) - np.bincount(labels.numpy(), minlength=len(self._negatives))
        for scores, own in _blocks(logits, labels):
            scores[np.arange(len(own)), own] = math.nan  # which no comparison counts
            self._thresholds.count(scores)

    def curves(self) -> list[Curve]:
        return [self._thresholds.curve(index, negatives) for index, negatives in enumerate(self._negatives.tolist())]

    @cached_property
    def _thresholds(self) -> "_Thresholds":
        return _Thresholds(np.frombuffer(self._positives, complex), len(self._negatives))


def exact_curves(logits: Tensor, labels: Tensor) -> list[Curve]:
    """For rows that are all at hand."""
    ranking = Ranking(logits.shape[1])
    ranking.add_positives(logits, labels)
    ranking.add_negatives(logits, labels)
    return ranking.curves()


class _Thresholds:
    """Every class's distinct positive scores, in order, with the negatives that fall at and between them."""

    def __init__(self, positives: np.ndarray, classes: int) -> None:
        self.keys, self.positives = np.unique(positives, return_counts=True)
        self.starts = self.keys.real.searchsorted(np.arange(classes + 1))
        self.lowest, self.highest = np.full(classes, math.inf), np.full(classes, -math.inf)
        np.fmin.at(self.lowest, self.keys.real.astype(int), self.keys.imag)
        np.fmax.at(self.highest, self.keys.real.astype(int), self.keys.imag)
        self.over_all = np.zeros(classes, np.int64)
        self.up_to_next = np.zeros(len(self.keys), np.int64)  # from this threshold to just below the next
        self.tied = np.zeros(len(self.keys), np.int64)

    def count(self, scores: np.ndarray) -> None:
        """Only a score within its class's range needs a search, and with many classes few are."""
        over = scores > self.highest
        self.over_all += over.sum(0)
        cells = np.flatnonzero((scores >= self.lowest) & ~over)
        keys = _keys(cells % scores.shape[1], scores.take(cells))
        places = self.keys.searchsorted(keys, "right") - 1
        np.add.at(self.up_to_next, places, 1)
        np.add.at(self.tied, places[self.keys[places] == keys], 1)

    def curve(self, index: int, negatives: int) -> Curve:
        own = slice(*self.starts[index : index + 2])
        positives, between, tied = (counts[own][::-1] for counts in (self.positives, self.up_to_next, self.tied))
        return Curve(positives, self.over_all[index] + between.cumsum() - tied, tied, negatives)


def _blocks(logits: Tensor, labels: Tensor) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    rows = max(1, _SCORES_AT_ONCE // logits.shape[1])
    for block, own in zip(logits.split(rows), labels.split(rows), strict=True):
        yield log_probabilities(block.double()).numpy(), own.numpy()


def _keys(classes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """NumPy orders complex numbers by the real part and then the imaginary one, so one search serves all classes."""
    keys = classes.astype(complex)
    keys.imag = scores
    return keys


def empty_histogram(classes: int) -> Tensor:
    """(K, 2, bins): each class's negatives and positives by its probability. More classes get fewer bins."""
    return torch.zeros(classes, 2, min(max(2**19 // max(classes, 1), 256), 2**15), dtype=torch.long)


def add_to_histogram(histogram: Tensor, logits: Tensor, labels: Tensor) -> None:
    """In place, and without waiting for the device. A row labelled -1 does not count."""
    classes, _, bins = histogram.shape
    # log(-log p) spreads out the probabilities near 0 and near 1. The bins are finest at log p = -e², and widen.
    spread = (2 - log_probabilities(logits).neg_().log_()).nan_to_num_(0.0, 1e6, -1e6)
    cells = spread.div_(spread.abs().add_(2)).add_(1).mul_(bins / 2).long().clamp_(0, bins - 1)
    cells.scatter_add_(1, labels.clamp_min(0)[:, None], torch.full_like(labels, bins)[:, None])
    histogram.view(classes, -1).scatter_add_(1, cells.T, (labels >= 0).long().expand(classes, -1))


def histogram_curves(histogram: Tensor) -> list[Curve]:
    """Scores in one bin count as tied."""
    curves = []
    for negatives, positives in histogram.numpy()[:, :, ::-1]:
        found, down_to = positives > 0, negatives.cumsum()
        curves.append(Curve(positives[found], (down_to - negatives)[found], negatives[found], int(down_to[-1])))
    return curves
