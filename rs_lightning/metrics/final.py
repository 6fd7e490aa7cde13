"""A trained model's scores as result.json holds them."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from rs_lightning.metrics.ranking import Curve, Ranking, add_to_histogram, empty_histogram, histogram_curves
from rs_lightning.metrics.reliability import Reliability
from rs_lightning.metrics.samples import Samples, as_samples, check_labels, row_blocks
from rs_lightning.metrics.scores import class_scores, shot_recalls
from rs_lightning.metrics.tallies import add_tallies, empty_tallies
from rs_lightning.metrics.units import UnitCounts
from rs_lightning.numerics.intervals import rate_interval
from rs_lightning.vocabulary import MOST_DENSE_CLASSES


def final_scores(
    logits: Tensor,
    labels: Tensor,
    train_counts: Sequence[int] | None = None,
    *,
    predicted: Tensor | None = None,
    rows_per_unit: ArrayLike | None = None,
) -> dict[str, Any]:
    """The JSON values for (N, K) logits, which are already under the prior, and class indices, -100 where unknown.

    `predicted` holds the decided classes, if they are not the likeliest. Without `train_counts` the recalls by shots
    are null, and the labels say which of two classes is the rarer. `rows_per_unit` says, for the intervals, how
    many rows of each class are worth one independent row.
    """
    classes = logits.shape[1]
    samples = as_samples(logits.cpu(), labels.cpu(), classes, -100)
    decided = samples.logits.argmax(1) if predicted is None else predicted.cpu()
    blocks = row_blocks(samples.logits, samples.labels, samples.counted, decided)
    batches = [Samples(rows, own, counted, decided=chosen) for rows, own, counted, chosen in blocks]
    scorer = Scorer(classes)
    for take in (scorer.first_pass, scorer.second_pass):
        for batch in batches:
            take(batch)
    scores = scorer.scores(train_counts, rows_per_unit)
    return with_dense_confusion(scores) if classes <= MOST_DENSE_CLASSES else scores


def score_batches(
    batches: Callable[[], Iterable[Mapping[str, Samples]]], train_counts: Sequence[int] | None = None
) -> dict[str, "Scorer"]:
    """A scorer for each prior. Each call of `batches` gives all the samples under each prior, in any order.

    `train_counts` sort the classes into the bands of `Scorer.reliability`.
    """
    scorers: dict[str, Scorer] = {}
    for batch in batches():
        for prior, samples in batch.items():
            if prior not in scorers:
                scorers[prior] = Scorer(samples.logits.shape[1], train_counts, binned=not samples.per_row)
            scorers[prior].first_pass(samples)
            scorers[prior].reliability.add(samples)
    if not all(scorer.binned for scorer in scorers.values()):
        for batch in batches():
            for prior, samples in batch.items():
                scorers[prior].second_pass(samples)
    return scorers


class Scorer:
    """Takes all the samples twice, on the CPU, and never holds N × K or K × K numbers.

    `binned` is for more samples than can be kept, such as pixels: one pass, and curves from a histogram.
    """

    def __init__(self, classes: int, train_counts: Sequence[int] | None = None, *, binned: bool = False) -> None:
        self.classes, self.binned = classes, binned
        self.tallies = empty_tallies(classes)
        self.reliability = Reliability(train_counts or [1] * classes)  # no score needs it, so no pass fills it
        self._recalls, self._precisions = UnitCounts(classes), UnitCounts(classes)
        self._cells: Counter[int] = Counter()  # of the confusion matrix, by their flat index
        self._ranking = Ranking(classes)
        self._histogram = empty_histogram(classes) if binned else None

    def first_pass(self, samples: Samples) -> None:
        logits, labels, counted = samples.logits, samples.labels, samples.counted
        check_labels(labels, self.classes)
        predicted = logits.argmax(1) if samples.decided is None else samples.decided
        add_tallies(self.tallies, samples, predicted)
        self._recalls.add(samples, labels, predicted == labels)
        self._precisions.add(samples, predicted, predicted == labels)
        cells, counts = (labels * self.classes + predicted)[counted].unique(return_counts=True)
        self._cells.update(dict(zip(cells.tolist(), counts.tolist(), strict=True)))
        if self._histogram is None:
            self._ranking.add_positives(*samples.counted_rows())
        else:
            add_to_histogram(self._histogram, logits, labels.masked_fill(~counted, -1))

    def second_pass(self, samples: Samples) -> None:
        self._ranking.add_negatives(*samples.counted_rows())

    @cached_property
    def curves(self) -> list[Curve]:
        return self._ranking.curves() if self._histogram is None else histogram_curves(self._histogram)

    def scores(self, train_counts: Sequence[int] | None, rows_per_unit: ArrayLike | None = None) -> dict[str, Any]:
        """With the confusion matrix as `confusion_cells`: a true class, a predicted one and a count for each."""
        support, predicted, correct = self.tallies["per_class"].numpy()
        scores: dict[str, Any] = class_scores(self.tallies, self.curves, train_counts)
        cells = [[*divmod(cell, self.classes), count] for cell, count in sorted(self._cells.items())]
        if rows_per_unit is None:
            effective = self._recalls.effective(support), self._precisions.effective(predicted)
        else:
            effective = _worth(cells, np.asarray(rows_per_unit, float))
        scores["effective_support"], scores["effective_predicted"] = effective
        scores["precision_interval"] = np.column_stack(rate_interval(correct, predicted, effective[1]))
        scores["recall_interval"] = np.column_stack(rate_interval(correct, support, effective[0]))
        scores |= shot_recalls(scores["recall"], train_counts)
        return {name: _json_value(value.tolist()) for name, value in scores.items()} | {"confusion_cells": cells}


def _worth(cells: list[list[int]], rows_per_unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The independent rows that each class's own rows are worth, and that those predicted as it are.

    Variances add, so rows of several classes take the mean of their `rows_per_unit`. Any rows are worth at least one.
    """
    labels, predicted, counts = np.array(cells, dtype=int).reshape(-1, 3).T

    def by(classes: np.ndarray) -> np.ndarray:
        rows = np.bincount(classes, counts, len(rows_per_unit)).astype(float)
        inflated = np.bincount(classes, counts * rows_per_unit[labels], len(rows_per_unit))
        return np.minimum(rows, np.maximum(rows * (rows / np.maximum(inflated, 1)), 1))

    return by(labels), by(predicted)


def with_dense_confusion(scores: Mapping[str, Any]) -> dict[str, Any]:
    """`confusion` in place of `confusion_cells`."""
    dense = dict(scores)
    dense["confusion"] = [[0] * len(scores["support"]) for _ in scores["support"]]
    for label, predicted, count in dense.pop("confusion_cells"):
        dense["confusion"][label][predicted] = count
    return dense


def _json_value(value: Any) -> Any:
    """JSON has no NaN, so an undefined rate is null."""
    if isinstance(value, list):
        return [_json_value(item) for item in value]
    return None if math.isnan(value) else value
