"""How each class's score was spread over held-out rows: all that cuts are chosen from.

A class's score is its log-odds under the training mix. It depends on the row alone, so the share of a class's rows
that pass a cut is the same under any class mix.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from rs_lightning.shift.units import Units, checked_rows_per_unit

_CERTAIN = 10_000.0  # the score of a probability of exactly 1
_DECIMALS = 4
_ALL_CUTS, _LEAST_CUTS, _MOST_CUTS = 20_000, 8, 500
_MOST_RIVALS = 10
_BLOCK = 250_000
_RECALLS = (0.2, 0.5, 0.8)


def log_odds(logits: Tensor, column: int) -> Tensor:
    """One class against the rest. Unlike a probability, this still ranks the rows that a model is sure of."""
    others = torch.cat([logits[:, :column], logits[:, column + 1 :]], 1)
    return (logits[:, column] - others.logsumexp(1)).clamp(-_CERTAIN, _CERTAIN)


@dataclass(frozen=True)
class Curve:
    """How many held-out rows pass each of one class's cuts."""

    cuts: np.ndarray  # (M,), falling
    rivals: np.ndarray  # (R,): the classes that are most often taken for this one
    passing: np.ndarray  # (M, R + 2): rows of this class, of each rival, and of all other classes
    examples: float  # how many independent rows would tell a recall as precisely as this class's do


@dataclass(frozen=True)
class HeldOutScores:
    """A curve for each class that has held-out rows. Its size is bounded, and linear in the number of classes."""

    counts: np.ndarray
    curves: dict[int, Curve]
    rows_per_unit: np.ndarray  # how many rows of each class are worth an independent one
    # If another network than the one that predicts gave the scores: how far the two typically differ on each class.
    gaps: np.ndarray | None = None

    @classmethod
    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def fit(
        cls, logits: Tensor, labels: Tensor, *, probabilities: bool = False, units: np.ndarray | None = None
    ) -> Self:
        """`logits`, or probabilities, are under the training mix. `labels` are columns, or negative to skip a row.

        `units` holds an integer for each row, which rows that are not independent share.
        """
        labels = labels.cpu()
        if (labels < 0).any():
            units = None if units is None else units[labels.numpy() >= 0]
            logits, labels = logits[labels >= 0], labels[labels >= 0]
        logits, codes, classes = logits.detach().cpu(), labels.numpy(), logits.shape[1]
        counts = np.bincount(codes, minlength=classes)
        if classes < 2 or not len(codes):
            return cls(counts, {}, np.ones(classes))
        # With these, each class's scores cost a pass over its own column, and not over all columns.
        # NumPy does the work, since torch's aligned blocks fragment the heap by the size of all the logits.
        values = logits.to(torch.promote_types(logits.dtype, torch.float32)).numpy()

        def read(block: np.ndarray) -> np.ndarray:
            return np.log(block, dtype=float) if probabilities else block.astype(float)

        blocks = map(read, np.array_split(values, min(len(values), 1 + values.size // _BLOCK)))
        likeliest, total, rest = (np.concatenate(parts) for parts in zip(*map(_normalisers, blocks), strict=True))
        size = int(np.clip(_ALL_CUTS // np.count_nonzero(counts), _LEAST_CUTS, _MOST_CUTS))
        of_label = read(values[np.arange(len(codes)), codes]) - total
        rows_per_unit = Units(units, codes, classes).rows_per_unit(of_label)[0]
        curves = {}
        width = max(1, _BLOCK // len(codes))  # several columns at once, since one column's cells lie far apart
        for first in range(0, classes, width):
            for column, own in enumerate(read(values[:, first : first + width]).T, first):
                if counts[column]:
                    others = np.where(likeliest == column, rest, total + np.log1p(-np.exp(own - total)))
                    scores, examples = (own - others).clip(-_CERTAIN, _CERTAIN), counts[column] / rows_per_unit[column]
                    if units is not None:
                        examples = min(examples, _examples(scores[codes == column], units[codes == column]))
                    curves[column] = Curve(*_curve(scores, codes, column, size), float(examples))
        return cls(counts, curves, rows_per_unit)

    def state(self) -> dict[str, Any]:
        curves = [
            [k, c.cuts.tolist(), c.rivals.tolist(), c.passing.T.tolist(), c.examples] for k, c in self.curves.items()
        ]
        sizes = {"counts": self.counts.tolist(), "rows_per_unit": self.rows_per_unit.tolist()}
        return sizes | {"curves": curves, "gaps": None if self.gaps is None else self.gaps.tolist()}

    @classmethod
    def restored(cls, state: Mapping[str, Any], classes: int) -> Self:
        """Raises KeyError, TypeError or ValueError if the state is damaged."""
        curves = {
            column: Curve(np.array(cuts, float), np.array(rivals, int), np.array(passing, int).T, float(examples))
            for column, cuts, rivals, passing, examples in state["curves"]
        }
        rows_per_unit = checked_rows_per_unit(state["rows_per_unit"], (classes,))
        gaps = None if state["gaps"] is None else np.nan_to_num(np.array(state["gaps"], float).reshape(classes))
        self = cls(np.array(state["counts"], int), curves, rows_per_unit, gaps)
        if self.counts.shape != (classes,) or not all(self._fits(column) for column in curves):
            raise ValueError("the held-out scores do not fit the classes")
        return self

    def totals(self, column: int, per_class: np.ndarray) -> np.ndarray:
        """Sum a value of each class into the groups that this class's curve counts."""
        named = [column, *self.curves[column].rivals]
        return np.append(per_class[named], np.delete(per_class, named).sum())

    def _fits(self, column: int) -> bool:
        curve = self.curves[column]
        return bool(
            all(0 <= k < len(self.counts) for k in (column, *curve.rivals))
            and curve.passing.shape == (*curve.cuts.shape, len(curve.rivals) + 2)
            and 0 < curve.examples <= self.counts[column]
            and np.isfinite(curve.cuts).all()
            and (curve.passing[:, 0] > 0).all()
            and ((curve.passing >= 0) & (curve.passing <= self.totals(column, self.counts))).all()
        )


def _normalisers(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's likeliest class, and the log of its summed exponentials with that class and without."""
    likeliest = logits.argmax(1)
    others = np.where(np.arange(logits.shape[1]) == likeliest[:, None], -np.inf, logits)
    second = np.nan_to_num(others.max(1))
    others -= second[:, None]
    rest = second + np.log(np.exp(others, out=others).sum(1))
    return likeliest, np.logaddexp(logits.max(1), rest), rest


def _examples(scores: np.ndarray, units: np.ndarray) -> float:
    """A class's worth by its own units, which may differ more than other classes' do, or be too few to show it."""
    from rs_lightning.numerics.intervals import effective_rows  # it loads SciPy, which predicting does without

    units = np.unique(units, return_inverse=True)[1]
    # A cut at tied lowest scores would pass every row, and tell nothing.
    sides = [scores >= cut if cut > scores.min() else scores > cut for cut in np.quantile(scores, _RECALLS)]
    return float(np.mean([effective_rows(np.bincount(units, side), np.bincount(units)) for side in sides]))


def _curve(scores: np.ndarray, labels: np.ndarray, column: int, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    own = np.sort(scores[labels == column])[::-1]
    if len(own) > size:  # closer together at both ends, where high precision and high recall are asked for
        own = own[np.round((1 - np.cos(np.linspace(0, np.pi, size))) / 2 * (len(own) - 1)).astype(int)]
    # A little below each row's score, so that its twin in new data passes whatever the rounding.
    cuts = np.unique(np.round(own - 2 * 10.0**-_DECIMALS, _DECIMALS))[::-1]
    near = scores >= cuts[-1]
    first, labels = np.searchsorted(-cuts, -scores[near]), labels[near]  # the highest cut that each row passes
    confusion = np.bincount(labels, len(cuts) - first)
    confusion[column] = 0
    confused = confusion.nonzero()[0]
    rivals = confused[np.argsort(-confusion[confused], kind="stable")[: min(_MOST_RIVALS, len(cuts))]]
    group = np.full(len(confusion), len(rivals) + 1)
    group[[column, *rivals]] = np.arange(len(rivals) + 1)
    passing = np.zeros((len(cuts), len(rivals) + 2), int)
    np.add.at(passing, (first, group[labels]), 1)
    return cuts, rivals, passing.cumsum(0)
