"""Whether a call's rows are like those of training. Drift is ordinary, but a column that was exported wrongly is not.

The drift check says how much each column matters, and what is usual in it.
"""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rs_lightning.data.encoders.categories import UNSEEN
from rs_lightning.data.encoders.column_reader import Values
from rs_lightning.data.encoders.columns import Column
from rs_lightning.data.encoders.table import TableEncoder
from rs_lightning.data.tables.rows import Rows
from rs_lightning.errors import InputError
from rs_lightning.prediction.changed_units import ENOUGH_ROWS, MANY_VALUES, Rescaled, Units
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.shift.columns import EMPTY

_WHOLLY = 0.95
_IMPORTANT = 0.15  # as relevance
# The importance from which a finding stops a call. A new unit that is proven needs little more than noise has.
_STOPS, _STOPS_SOONER, _NEVER_STOPS = 1.0, 0.6, math.inf
_FAR = 3  # times the width of the training range, for a single cell
_UNLIKELY = 1e-6
_SAMPLE = 2000  # rows, to judge units by
_EMPTY, _FAR_OUT, _UNSEEN = range(3)


@dataclass(frozen=True)
class Usual:
    """What training says of each of the encoder's columns. The bounds of all but numbers are infinite."""

    encoder: TableEncoder
    units: Units
    importance: np.ndarray  # 1 or more if the model leans on the column
    gaps: np.ndarray  # the share of empty cells, in the class that has most
    least: np.ndarray  # values that are far out
    most: np.ndarray

    @classmethod
    def of(cls, model: SavedModel) -> "Usual | None":
        if not isinstance(encoder := model.encoder, TableEncoder):
            return None
        check = model.shift.feature_check if model.shift else None
        units, found = Units(encoder, check), []
        for index, column in enumerate(encoder.columns):
            # Without a check, any column may matter.
            importance, gaps = float(check is None), column.get("gaps", 1.0)
            if check and (place := units.places.get(index)) is not None:
                counts = check.histograms.counts[place]
                importance = check.relevance[place] / check.relevance.max().clip(1e-9, _IMPORTANT)
                importance = max(importance, "common" in column)  # the check sees only a few of many categories
                gaps = max(gaps, (counts[:, EMPTY] / (counts.sum(1) + ENOUGH_ROWS)).max())
            found.append((importance, gaps, *_bounds(column)))
        return cls(encoder, units, *map(np.array, zip(*found, strict=True)))


def _bounds(column: Column) -> tuple[float, float]:
    if "categories" in column or "part" in column:  # later dates are expected
        return -math.inf, math.inf
    low, high = column["low"], column["high"]
    reach = _FAR * (high - low or abs(high) or 1)
    return low - reach, high + reach


class ChangedColumns:
    """Counts the strange cells of one call, a chunk at a time."""

    def __init__(self, usual: Usual) -> None:
        self._usual, self._rows, self._origin = usual, 0, ""
        self._named = np.array(["complete" in column for column in usual.encoder.columns])  # not dates or flags
        self._counts: Counter[tuple[int, int]] = Counter()  # by column and kind of strangeness
        self._first: dict[tuple[int, int], tuple[Rows, int]] = {}
        self._unseen: dict[int, set[Any]] = defaultdict(set)  # enough values to tell whether they vary
        self._sample, self._step = np.empty((0, len(self._named))), 1

    def read(self, rows: Rows) -> Values:
        """The rows for the encoder, which need not read them again."""
        usual, read = self._usual, self._usual.encoder.reader.read(rows)
        self._add_to_sample(values := read.values)
        self._rows, self._origin = self._rows + len(rows), rows.origin
        strange = {
            _EMPTY: read.empty,
            _FAR_OUT: (values < usual.least) | (values > usual.most),
            _UNSEEN: (values == UNSEEN) & self._named & ~read.empty,
        }
        for kind, cells in strange.items():
            for index in np.flatnonzero(cells.any(0)).tolist():
                found, name = np.flatnonzero(cells[:, index]), usual.encoder.columns[index]["name"]
                self._counts[index, kind] += len(found)
                self._first.setdefault((index, kind), (rows, int(found[0])))
                if kind == _UNSEEN and len(found) > 1 and len(self._unseen[index]) < MANY_VALUES:
                    self._unseen[index].update(rows[found].distinct(name)[1][: 2 * MANY_VALUES])
        return read

    def _add_to_sample(self, values: np.ndarray) -> None:
        """Rows from all of the file, which may be sorted. The step is odd, so that it meets rows that alternate."""
        while self._rows + len(values) > _SAMPLE * self._step:
            self._sample, self._step = self._sample[::3], self._step * 3
        self._sample = np.concatenate([self._sample, values[-self._rows % self._step :: self._step]])

    def conclude(self, *, stop: bool) -> None:
        """With `stop`, an important column that has changed as a whole is an error. The rest gets a warning."""
        rescaled = self._usual.units.changed(self._sample) if self._rows >= ENOUGH_ROWS else {}
        findings: dict[str, tuple[bool, str]] = {}
        for index in sorted({index for index, _ in self._counts} | rescaled.keys()):
            column = self._usual.encoder.columns[index]
            if found := next(self._findings(index, column, rescaled.get(index)), None):
                findings.setdefault(column["name"], (self._usual.importance[index] >= found[0], found[1]))
        if stop and (fatal := [message for is_fatal, message in findings.values() if is_fatal]):
            raise InputError(
                f"{' '.join(fatal[:3])} The model leans on {'this column' if len(fatal) == 1 else 'these columns'}. "
                "To predict all the same, add --accept-changes, or accept_changes=True in Python."
            )
        for _, message in findings.values():
            warnings.warn(message, stacklevel=2)

    def _cell(self, index: int, kind: int) -> str:
        rows, position = self._first[index, kind]
        return rows.complaint(self._usual.encoder.columns[index]["name"], position)

    def _findings(self, index: int, column: Column, rescaled: Rescaled | None) -> Iterator[tuple[float, str]]:
        """The gravest first, each after the importance from which it stops a call."""
        rows, gaps = self._rows, self._usual.gaps[index]
        empty, far, unseen = (self._counts[index, kind] for kind in (_EMPTY, _FAR_OUT, _UNSEEN))
        whole = f"{self._origin}, column {column['name']!r}"
        if (empty >= _WHOLLY * rows and gaps < 0.5 and gaps**rows < _UNLIKELY) or (not gaps and 2 * empty > rows):
            usually = "seldom" if gaps else "never"
            yield (
                _STOPS if empty >= max(_WHOLLY * rows, ENOUGH_ROWS) else _NEVER_STOPS,
                f"{whole} is empty in {empty:,} of {rows:,} row(s), and {usually} was in training. Check the export.",
            )
        if rescaled:
            yield (
                _STOPS_SOONER if rescaled.proven else _STOPS,
                f"{whole} is far {'larger' if rescaled.size > column['size'] else 'smaller'} than in training: "
                f"typically {rescaled.size:g}, not {column['size']:g}. Check the unit.",
            )
        if far:
            cell, span = self._cell(index, _FAR_OUT), f"{column['low']:g} to {column['high']:g}"
            yield _NEVER_STOPS, f"{cell} is far outside the model's range, {span}. Check the unit."
        if not unseen:
            return
        stranger = f"{self._cell(index, _UNSEEN)} is not among the training rows' categories"
        many = len(self._unseen[index]) >= max(min(len(column["categories"]) // 2, MANY_VALUES), 2)
        if unseen >= max(_WHOLLY * (rows - empty), ENOUGH_ROWS):
            yield (
                _STOPS if many else _NEVER_STOPS,
                f"{stranger}, nor are {unseen:,} of {rows:,} rows. Check how the column is written.",
            )
        if column["complete"]:
            yield _NEVER_STOPS, f"{stranger}. Rows with such a value are judged by their other columns."
