"""Which columns of new rows come in another unit.

Size alone tells only the grossest, since a new patient's or well's values may be ten times the usual. But drift moves
many columns and changes their shapes, while a new unit leaves rows that fit training once it is undone.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from rs_lightning.data.encoders.columns import Column, shown_name, typical_size, unscaled
from rs_lightning.data.encoders.table import TableEncoder
from rs_lightning.shift.check import FeatureCheck
from rs_lightning.shift.columns import Features
from rs_lightning.shift.histograms import tally

ENOUGH_ROWS = 20  # to speak of most of them
MANY_VALUES = 5  # A rate may rest near zero, and a new month or shop is one unseen value.
_MOST = 0.6
_GROSS, _SLIGHT = 4.0, 2.0  # factors
_SHAPELY_ROWS = 200  # With fewer, a cold month looks like a slight change of unit.
# Shares of a column that no mix of the classes accounts for.
_GROSSLY_OFF, _OFF, _FITTING = 0.4, 0.1, 0.05


class Rescaled(NamedTuple):
    size: float  # of a typical new value
    proven: bool = False  # whether the rows fit training once the factor is undone


@dataclass(frozen=True)
class Units:
    encoder: TableEncoder
    check: FeatureCheck | None

    def changed(self, values: np.ndarray) -> dict[int, Rescaled]:
        """By each column's index, for rows as the encoder's reader gives them."""
        sizes = np.abs(values)
        present, sized = (sizes >= 0).sum(0), (sizes > 0).sum(0)
        small, usual, large = self._sizes
        least = np.where(sized < _SHAPELY_ROWS, _GROSS, _SLIGHT)

        def outside(low: np.ndarray, high: np.ndarray, count: np.ndarray) -> list[int]:
            below, above = (
                cells.sum(0) >= count.clip(min=ENOUGH_ROWS) for cells in ((sizes > 0) & (sizes < low), sizes > high)
            )
            found = np.flatnonzero(below | above).tolist()
            return [i for i in found if above[i] or len(np.unique(sizes[sizes[:, i] < low[i], i])) >= MANY_VALUES]

        gross = outside(small, large, _MOST * present)
        moved = outside(usual / least, usual * least, sized / 2)
        moved = [i for i in moved if len(np.unique(sizes[:, i])) >= MANY_VALUES]  # a flag has no shape to compare
        typical = {i: typical_size(values[:, i]) for i in {*gross, *moved}}
        if self.check is None or not typical:
            return {i: Rescaled(typical[i]) for i in gross}
        off = self._unexplained(self.check, values)
        found = {i: Rescaled(typical[i]) for i in gross if off.get(i, 1.0) >= _GROSSLY_OFF}
        if factors := {i: typical[i] / usual[i] for i in moved if off.get(i, 0.0) >= _OFF}:
            found |= {i: Rescaled(typical[i], proven=True) for i in self._mended(self.check, values, factors)}
        return found

    def _mended(self, check: FeatureCheck, values: np.ndarray, factors: dict[int, float]) -> list[int]:
        """Those that fit training once they are divided by their factors, if the rows as a whole then do."""
        off = self._unexplained(check, values / [factors.get(i, 1.0) for i in range(values.shape[1])])
        relevance = check.relevance[[self.places[i] for i in off]]
        fits = relevance @ list(off.values()) <= _FITTING * relevance.sum()
        return [i for i in factors if fits and off[i] <= _FITTING]

    def _unexplained(self, check: FeatureCheck, values: np.ndarray) -> dict[int, float]:
        """Under the mix that fits best, since a file of the rare class alone may well have other sizes."""
        named = self.encoder.named_columns(self.encoder.standardize(torch.from_numpy(values)))
        shares = check.unexplained(tally(check.bins(Features(named))))
        return {i: shares[shown_name(self.encoder.columns[i])] for i in self.places}

    @cached_property
    def places(self) -> dict[int, int]:
        """From a column's index to its place in the check, which has no room for those that matter least."""
        places = {c.name: place for place, c in enumerate(self.check.histograms.columns)} if self.check else {}
        return {i: places[name] for i, name in enumerate(map(shown_name, self.encoder.columns)) if name in places}

    @cached_property
    def _sizes(self) -> np.ndarray:
        """Each column's grossly small, typical and grossly large size."""
        edges = {i: self.check.usual_edges(place) for i, place in self.places.items() if self.check}
        return np.array([_sizes(column, edges.get(i, [])) for i, column in enumerate(self.encoder.columns)]).T


def _sizes(column: Column, edges: list[float]) -> tuple[float, float, float]:
    if "categories" in column or "part" in column:  # later dates are expected
        return math.nan, math.nan, math.nan
    low, high = column["low"], column["high"]
    sizes = sorted(abs(unscaled(column, edge)) for edge in edges) or [0.0, 0.0, max(-low, high) or math.inf]
    small = sizes[0] if low > 0 or high < 0 else sizes[:2][-1]  # one edge may lie next to zero
    median = abs(column["median"])  # a value that most rows share may lie far from any edge
    return min(small, median or small) / _GROSS, column["size"] or math.nan, max(sizes[-1], median) * _GROSS
