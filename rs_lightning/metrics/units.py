"""Rates counted unit by unit, for intervals that hold when a unit's rows are alike."""

import numpy as np
import torch
from torch import Tensor

from rs_lightning.metrics.samples import Samples
from rs_lightning.numerics.intervals import effective_rows_per_rate


class UnitCounts:
    """Each unit's hits and rows in each of several rates. Only the pairs of a unit and a rate that occur are kept."""

    def __init__(self, rates: int) -> None:
        self._rates = rates
        self._examples = 0
        self._records = bytearray()  # a unit, a rate, hits and rows each. Many small arrays would fragment the heap

    def add(self, samples: Samples, rates: Tensor, hits: Tensor) -> None:
        """For each row, the rates that it counts in and whether it is a hit there: both (N,), or both (N, M)."""
        if not len(rates) or (units := self._units(samples)) is None:
            return
        codes, places = units.unique(return_inverse=True)
        cells = (places[:, None] * self._rates + rates.reshape(len(units), -1)).view_as(rates)
        counted = samples.counted_index()
        cells, hits = cells[counted], hits[counted]
        rows = cells.view(-1).bincount()
        found = cells[hits].bincount(minlength=len(rows))
        (met,) = rows.nonzero(as_tuple=True)
        records = torch.stack([codes[met // self._rates], met % self._rates, found[met], rows[met]], 1)
        self._records += records.numpy().tobytes()

    def effective(self, rows: np.ndarray, joined: np.ndarray | None = None) -> np.ndarray:
        """How many independent rows each rate's `rows` are worth. `joined` maps the rates to fewer."""
        if not self._records:
            return rows.astype(float)
        units, rates, hits, sizes = np.frombuffer(self._records, np.int64).reshape(-1, 4).T
        rates = rates if joined is None else joined[rates]
        # A unit may have come in several batches.
        pairs, places = np.unique(np.unique(units, return_inverse=True)[1] * len(rows) + rates, return_inverse=True)
        hits, sizes = np.bincount(places, hits), np.bincount(places, sizes)
        return effective_rows_per_rate(hits, sizes, pairs % len(rows), len(rows))

    def _units(self, samples: Samples) -> Tensor | None:
        """A code per row or per example. None if the rows are independent."""
        if samples.units is not None:
            return samples.units.cpu().long()
        if samples.per_row:
            return None
        start = self._examples
        self._examples += len(samples.labels) // samples.labels_per_example
        return torch.arange(start, self._examples)
