"""How well each class's probability ranks its rows above the rest: average precision and ROC-AUC.

Both need only the number of negatives above and at each positive's score. `Ranking` counts those exactly, and a
histogram counts them in bounded memory.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rs_lightning.vocabulary import rarer_class

_SCORES_SORTED_AT_ONCE = 8_000_000
_WIDEST_LOG_ODDS = 80.0  # float32 tells probabilities from 0 and 1 up to about here
_EVEN_LOG_ODDS = 4.0  # bins are about even up to here, and widen beyond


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


def ranking_scores(curves: Iterable[Curve], counts: Sequence[int]) -> dict[str, Tensor]:
    """`counts` says which of two classes is the rarer."""
    values = [(curve.average_precision(), curve.roc_auc()) for curve in curves]
    precision, auc = torch.tensor(values, dtype=torch.float64).T
    return {
        "pr_auc": precision[rarer_class(counts)] if len(counts) == 2 else precision.nanmean(),
        "macro_roc_auc": auc.nanmean(),
        "average_precision": precision,
        "roc_auc": auc,
    }


def log_probabilities(logits: Tensor) -> Tensor:
    """As `log_softmax`, but a probability near 1 keeps its distance from 1, so that confident rows stay in order."""
    largest, likeliest = logits.max(1, keepdim=True)
    gaps = (logits - largest).contiguous()
    return gaps.sub_(gaps.exp().scatter_(1, likeliest, 0.0).sum(1, keepdim=True).log1p())


class Ranking:
    """Exact curves from two passes over the rows, in float64 on the CPU. It keeps a few numbers for each row."""

    def __init__(self, classes: int) -> None:
        self._own_scores: list[Tensor] = [torch.empty(0, dtype=torch.float64)]
        self._labels: list[Tensor] = [torch.empty(0, dtype=torch.long)]
        self._thresholds: list[tuple[np.ndarray, np.ndarray]] = []  # per class: its positives' scores, and how many
        self._below: list[np.ndarray] = []  # per class: the negatives below each of those, and those not above
        self._waiting: list[Tensor] = []
        self._negatives = torch.zeros(classes, dtype=torch.long)

    def add_positives(self, logits: Tensor, labels: Tensor) -> None:
        """The first pass."""
        self._own_scores.append(log_probabilities(logits.double()).gather(1, labels[:, None])[:, 0])
        self._labels.append(labels)

    def add_negatives(self, logits: Tensor, labels: Tensor) -> None:
        """The second pass, in any order."""
        self._negatives += len(labels) - labels.bincount(minlength=len(self._negatives))
        # NaN sorts last, which leaves a row out of its own class's negatives.
        self._waiting.append(log_probabilities(logits.double()).scatter_(1, labels[:, None], math.nan))
        if sum(map(torch.numel, self._waiting)) >= _SCORES_SORTED_AT_ONCE or len(self._waiting) >= 256:
            self._count_waiting()

    def curves(self) -> list[Curve]:
        self._count_waiting()
        per_class = zip(self._thresholds, self._below, self._negatives.tolist(), strict=True)
        return [
            Curve(positives[::-1], (negatives - not_above)[::-1], (not_above - below)[::-1], negatives)
            for (_, positives), (below, not_above), negatives in per_class
        ]

    def _count_waiting(self) -> None:
        if not self._thresholds:
            labels = torch.cat(self._labels)
            sizes = labels.bincount(minlength=len(self._negatives)).tolist()
            by_class = torch.cat(self._own_scores)[labels.argsort()].split(sizes)
            self._thresholds = [np.unique(scores.numpy(), return_counts=True) for scores in by_class]
            self._below = [np.zeros((2, len(scores)), np.int64) for scores, _ in self._thresholds]
        if not self._waiting:
            return
        columns = torch.cat([block.T for block in self._waiting], 1).contiguous().numpy()
        columns.sort()
        self._waiting = []
        for column, (scores, _), below in zip(columns, self._thresholds, self._below, strict=True):
            below += column.searchsorted(scores, "left"), column.searchsorted(scores, "right")


def empty_histogram(classes: int) -> Tensor:
    """(K, 2, bins): each class's negatives and positives by its log-odds. More classes get fewer bins."""
    return torch.zeros(classes, 2, min(max(2**19 // max(classes, 1), 256), 2**15), dtype=torch.long)


def add_to_histogram(histogram: Tensor, logits: Tensor, labels: Tensor) -> None:
    """In place, and without waiting for the device. A row labelled -1 does not count."""
    classes, _, bins = histogram.shape
    scores = log_probabilities(logits)
    log_odds = (scores - scores.expm1().neg_().log_()).nan_to_num_(0.0).clamp_(-_WIDEST_LOG_ODDS, _WIDEST_LOG_ODDS)
    place = log_odds.div_(_EVEN_LOG_ODDS).asinh_().div_(math.asinh(_WIDEST_LOG_ODDS / _EVEN_LOG_ODDS))  # -1 to 1
    cells = place.add_(1).mul_(bins / 2).long().clamp_(0, bins - 1)
    cells += torch.arange(classes, device=logits.device) * (2 * bins)
    cells.scatter_add_(1, labels.clamp_min(0)[:, None], torch.full_like(labels, bins)[:, None])
    histogram.view(-1).index_add_(0, cells.view(-1), (labels >= 0).long()[:, None].expand_as(cells).reshape(-1))


def histogram_curves(histogram: Tensor) -> list[Curve]:
    """Scores in one bin count as tied."""
    curves = []
    for negatives, positives in histogram.numpy()[:, :, ::-1]:
        found, down_to = positives > 0, negatives.cumsum()
        curves.append(Curve(positives[found], (down_to - negatives)[found], negatives[found], int(down_to[-1])))
    return curves
