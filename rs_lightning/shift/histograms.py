"""Each class's histogram of some columns. If only the mix changes, new rows' histograms are one blend of these."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from rs_lightning.shift.columns import BINS, Column
from rs_lightning.shift.units import Units, checked_rows_per_unit
from rs_lightning.solver.responsibility import pull

_FALSE_ALARMS = 1e-3  # over all the columns
_BLUR = 3.0  # standard errors
_BLEND_STEPS, _OWN_BLEND_STEPS = 50, 400  # one column alone tells the classes apart poorly, and converges slowly


def tally(bins: np.ndarray) -> np.ndarray:
    """From each row's bins, (rows, columns), to the rows in each bin, (columns, BINS)."""
    return np.array([np.bincount(column, minlength=BINS) for column in bins.T], dtype=float).reshape(-1, BINS)


@dataclass(frozen=True)
class Histograms:
    columns: list[Column]
    counts: np.ndarray  # (columns, classes, bins), scaled to as many rows as they are worth
    rows_per_unit: np.ndarray  # (columns, classes), for new rows. A customer's age repeats, and the amount may not.

    @classmethod
    def count(cls, columns: list[Column], bins: np.ndarray, labels: np.ndarray, classes: int, units: Units) -> Self:
        counts = [np.bincount(labels * BINS + column, minlength=classes * BINS) for column in bins.T]
        own, new = np.stack([units.rows_per_unit(column) for column in bins.T], 1)
        return cls(columns, (np.reshape(counts, (-1, classes, BINS)) / own[..., None]).round(3), new)

    @cached_property
    def _sizes(self) -> np.ndarray:
        """Each class's rows in each column, and one more that is spread like the average class's."""
        return self.counts.sum(2) + 1.0

    @cached_property
    def _shares(self) -> np.ndarray:
        average = (self.counts / self._sizes[..., None]).sum(1, keepdims=True) + 1e-3
        return (self.counts + average / average.sum(2, keepdims=True)) / self._sizes[..., None]

    def blend(self, found: np.ndarray, start: np.ndarray) -> np.ndarray:
        """The mix that fits all the columns of a tally best."""
        mix = 0.99 * start + 0.01 / len(start)
        for _ in range(_BLEND_STEPS):
            mix = self._step(found, mix).mean(0)
        return mix

    def own_blends(self, found: np.ndarray) -> np.ndarray:
        """The mix that fits each column best, (columns, classes)."""
        mixes = np.ones(self.counts.shape[:2])
        for _ in range(_OWN_BLEND_STEPS):
            mixes = self._step(found, mixes)
        return mixes

    def _step(self, found: np.ndarray, mixes: np.ndarray) -> np.ndarray:
        """The responsibility map in each column, with bins for rows."""
        _, _, pulled = pull(self._shares.mT, self._shares, mixes[..., None], found[..., None])
        return mixes * pulled[..., 0] / found[0].sum()

    def expected(self, mixes: np.ndarray) -> np.ndarray:
        """The bins' shares under one mix, or under one for each column."""
        return (mixes[..., None, :] @ self._shares)[:, 0]

    def misfit(self, found: np.ndarray, mixes: np.ndarray) -> np.ndarray:
        """The share of each column's values that the blend does not account for, or 0 if noise could explain it."""
        from scipy.special import chdtrc, xlogy

        rows, expected = found[0].sum(), self.expected(mixes)
        unit = (1 + self.expected(mixes * (self.rows_per_unit - 1)) / expected).clip(max=max(rows, 1))
        found, rows = found / unit, rows / unit
        # The blend is noisy too: in each bin it is as precise as a sample of this size.
        sample = expected / self.expected(mixes**2 / self._sizes)
        known = expected * sample
        pooled = (found + known) / (rows + sample)
        deviance = 2 * (xlogy(found, found / rows / pooled) + xlogy(known, expected / pooled)).sum(1).clip(min=1e-12)
        freedom = ((self.counts.any(1) | (found > 0)).sum(1) - 1).clip(min=1)
        # However many new rows there are, a difference counts only beyond what the classes' histograms can resolve.
        surplus = (found / rows - expected - _BLUR * np.sqrt(expected / sample)).clip(min=0).sum(1)
        distance = surplus - (mixes / self._sizes).sum(1)  # a class with few rows may well fill bins that it never did
        return np.where(chdtrc(freedom, deviance) < _FALSE_ALARMS / len(found), distance.clip(min=0), 0)

    def state(self) -> dict[str, Any]:
        columns = [asdict(column) for column in self.columns]
        counts = self.counts if (self.counts % 1).any() else self.counts.astype(int)  # shorter as JSON
        return {"columns": columns, "counts": counts.tolist(), "rows_per_unit": self.rows_per_unit.tolist()}

    @classmethod
    def restored(cls, state: Mapping[str, Any], classes: int, width: int) -> Self:
        columns = [Column.restored(column, width) for column in state["columns"]]
        counts = np.array(state["counts"], dtype=float)
        if counts.shape != (len(columns), classes, BINS) or not (np.isfinite(counts) & (counts >= 0)).all():
            raise ValueError("its histograms' sizes disagree")
        return cls(columns, counts, checked_rows_per_unit(state["rows_per_unit"], counts.shape[:2]))
