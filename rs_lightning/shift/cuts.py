"""Choosing a class's cut from held-out scores, and what to expect from it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rs_lightning.errors import InputError
from rs_lightning.shift.held_out import HeldOutScores

FEW_EXAMPLES = 20
_DRAWS = 4000
# Where another network's scores stand in, rows rank a little otherwise, and the cut may lie off by part of their gap.
_STAND_IN_VARIANCE, _STAND_IN_SHIFT = 1.5, 0.6


@dataclass(frozen=True, repr=False)
class Cut:
    """Where a class is predicted, and what to expect from that. Print it.

    The intervals are at 95%. Given rows, they are for what will be found among those rows, and otherwise for the long
    run. Without held-out scores, the four expectations are None.

    Attributes:
        name: The class.
        probability: The class is predicted from this probability upwards: under the `trained` prior for a wanted recall
            or precision, and under the prior in use for `top`.
        rows: How many rows were decided, or None.
        passed: How many of them are predicted as the class.
        examples: How many held-out rows of the class the expectations rest on, in independent rows.
        share: The class's share in the mix that `precision` assumes.
        recall: The expected recall, which holds under any class mix.
        recall_interval: Its (low, high).
        precision: The expected precision.
        precision_interval: Its (low, high).
        warnings: Sentences on why to doubt the cut.
    """

    name: Any
    probability: float
    under_trained: bool
    rows: int | None
    passed: int | None
    warnings: list[str]
    examples: int = 0
    share: float | None = None
    recall: float | None = None
    recall_interval: tuple[float, float] | None = None
    precision: float | None = None
    precision_interval: tuple[float, float] | None = None

    def __repr__(self) -> str:
        chance = f"{self.probability:.4g}" if self.probability < 0.999 else f"1 - {1 - self.probability:.3g}"
        under = " under the training mix" * self.under_trained
        count = "" if self.rows is None else f": {self.passed:,} of {self.rows:,} rows"
        lines = [f"Predicting {self.name!r} where its probability{under} is at least {chance}{count}."]
        if self.recall_interval and self.precision_interval:
            recall, precision = (f"{a:.1%} to {b:.1%}" for a, b in (self.recall_interval, self.precision_interval))
            lines += [
                f"Expect, from {self.examples:,} held-out examples of it, with 95% intervals:",
                f"  recall    {self.recall:6.1%} ({recall})",
                f"  precision {self.precision:6.1%} ({precision}), if {100 * (self.share or 0):.3g}% of rows are of it",
            ]
        return "\n".join([*lines, *self.warnings])


class Prospects:
    """One class's held-out curve under a class mix.

    A point on it is `passing`: how many held-out rows pass, of the class itself and then of each group of the others.
    Rows are counted at their worth in independent ones.
    """

    def __init__(self, held_out: HeldOutScores, column: int, mix: np.ndarray) -> None:
        curve = held_out.curves[column]
        sizes = held_out.totals(column, held_out.counts)
        # A class without held-out rows is taken to behave as the other classes do on average.
        others = held_out.totals(column, mix * (held_out.counts > 0))[1:]
        others = others if others.any() else sizes[1:]
        shares = np.append(mix[column], others * (1 - mix[column]) / (others.sum() or 1))
        worth = held_out.totals(column, held_out.counts / held_out.rows_per_unit)[sizes > 0]
        self.sizes, self.shares = np.append(curve.examples, worth[1:]), shares[sizes > 0]
        self._recall_unit, self._units = sizes[0] / curve.examples, sizes[sizes > 0] / worth
        self.cuts, self.passing = curve.cuts, curve.passing[:, sizes > 0] / (sizes[sizes > 0] / self.sizes)
        self.examples, self._gap = round(curve.examples), None if held_out.gaps is None else held_out.gaps[column]
        # Each cut lies just below a row of the class, which flatters it. One more false alarm makes up for that.
        self._unseen = np.append(0, np.ones(len(self.sizes) - 1) / max(len(self.sizes) - 1, 1))

    def rates(self, passing: np.ndarray) -> np.ndarray:
        """The share of each group's new rows that will pass. On average, r of n held-out rows mean r / (n + 1)."""
        return (passing + self._unseen) / (self.sizes + 1)

    def precision(self, rates: np.ndarray) -> np.ndarray:
        return rates[..., 0] * self.shares[0] / np.maximum(rates @ self.shares, 1e-300)

    def for_recall(self, wanted: float) -> int:
        """The highest cut that gives this recall to the nearest held-out row, or else the lowest cut."""
        return min(int(np.searchsorted(self.passing[:, 0], wanted * (self.sizes[0] + 1) - 0.5)), len(self.cuts) - 1)

    def for_precision(self, wanted: float, name: Any) -> int:
        """The lowest cut that gives this precision, or else the best of those that gave it on the held-out rows."""
        expected, seen = self.precision(self.rates(self.passing)), self.precision(self.passing / self.sizes)
        if (expected >= wanted).any():
            return int((expected >= wanted).nonzero()[0][-1])
        best = int(expected.argmax())
        if seen[best] < wanted:
            raise InputError(
                f"A precision of {100 * wanted:g}% for {name!r} cannot be met while {100 * self.shares[0]:.3g}% of "
                f"rows are of it. The best cut gives about {expected[best]:.1%}, at a recall of "
                f"{self.rates(self.passing[best])[0]:.1%}. Ask for less, or for a number of rows with top."
            )
        return best

    def for_share(self, share: float) -> np.ndarray:
        """The point at which this share of all rows passes."""
        points = np.vstack([0 * self.sizes, self.passing, self.sizes])
        passed = points / self.sizes @ self.shares
        return np.array([np.interp(share, passed, counts) for counts in points.T])

    def draws(self, passing: np.ndarray) -> np.ndarray:
        """Rates that the held-out rows leave plausible. For the class itself, this is an order statistic's law."""
        stream, variance = np.random.default_rng(0), 1.0
        if self._gap is not None:
            variance = _STAND_IN_VARIANCE
            passing = self._moved(passing, _STAND_IN_SHIFT * self._gap * stream.normal(size=_DRAWS))
        above = np.maximum(passing + self._unseen, 1e-3)
        return stream.beta(above / variance, (self.sizes + 1 - above + 1e-3) / variance, (_DRAWS, len(self.sizes)))

    def _moved(self, passing: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """A point for each step of the cut. Where scores crowd together, a small one passes many rows."""
        places = np.interp(passing.sum(), self.passing.sum(1), -self.cuts) + np.append(0, steps)
        points = np.column_stack([np.interp(places, -self.cuts, counts) for counts in self.passing.T])
        return (passing + points[1:] - points[0]).clip(0, self.sizes)

    def expectations(self, passing: np.ndarray, members: float | None, passed: int | None) -> dict[str, Any]:
        """Fields of a `Cut`, for new rows with about this many `members` of the class, of which `passed` pass."""
        rates, draws = self.rates(passing), self.draws(passing)
        precision = float(self.precision(rates))
        # The rarer of hits and false alarms makes most of a precision's noise.
        unit = (1 - precision) * self._units[0] + precision * self._units[1:].max(initial=1)
        return {
            "examples": self.examples,
            "share": float(self.shares[0]),
            "recall": float(rates[0]),
            "recall_interval": _interval(draws[:, 0], members, self._recall_unit),
            "precision": precision,
            "precision_interval": _interval(self.precision(draws), passed, unit),
        }

    def plausible_passes(self, passing: np.ndarray, rows: int) -> tuple[float, float]:
        """The range of the share of `rows` that passes, if they follow the mix."""
        return _interval((self.draws(passing) @ self.shares).clip(0, 1), rows, self._units.max(), tail=0.001)


def _interval(rates: np.ndarray, trials: float | None, unit: float, tail: float = 0.025) -> tuple[float, float]:
    """Of the rate itself, or of the share of successes in so many trials, of which `unit` are worth one."""
    if trials is not None:
        count = max(round(trials / unit), 1)
        rates = np.random.default_rng(1).binomial(count, rates) / count
    low, high = np.quantile(rates, [tail, 1 - tail])
    return float(low), float(high)
