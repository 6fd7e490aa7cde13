"""Whether a call's rows are like those of training. Drift is ordinary, but a column that was exported wrongly is not.

The drift check says how much each column matters, what is usual in it, and whether some class would explain a change.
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
from rs_lightning.data.encoders.columns import Column, shown_name, unscaled
from rs_lightning.data.encoders.table import TableEncoder
from rs_lightning.data.tables.rows import Rows
from rs_lightning.errors import InputError
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.shift.check import FeatureCheck
from rs_lightning.shift.columns import EMPTY, Features
from rs_lightning.shift.histograms import tally

_ENOUGH_ROWS = 20  # to speak of most of them
_MOST, _WHOLLY = 0.6, 0.95
_IMPORTANT = 0.15  # as relevance
_RESCALED = 4.0  # times beyond the usual sizes
_UNEXPLAINED = 0.4  # the share of a column that no mix of the classes accounts for
_FAR = 3  # times the width of the training range, for a single cell
_MANY_VALUES = 5  # A new month or shop is one unseen value, and a new way of writing them is many.
_UNLIKELY = 1e-6
_EMPTY, _LARGE, _SMALL, _FAR_OUT, _UNSEEN = range(5)


@dataclass(frozen=True)
class Usual:
    """What training says of each of the encoder's columns. The bounds of all but numbers are infinite."""

    encoder: TableEncoder
    check: FeatureCheck | None
    important: np.ndarray
    gaps: np.ndarray  # the share of empty cells, in the class that has most
    small: np.ndarray  # sizes that suggest another unit
    large: np.ndarray
    least: np.ndarray  # values that are far out
    most: np.ndarray

    @classmethod
    def of(cls, model: SavedModel) -> "Usual | None":
        if not isinstance(encoder := model.encoder, TableEncoder):
            return None
        check = model.shift.feature_check if model.shift else None
        places = {column.name: place for place, column in enumerate(check.histograms.columns)} if check else {}
        found = []
        for column in encoder.columns:
            # Without a check, any column may matter. With one, those that it has no room for matter least.
            important, gaps, edges = check is None, column.get("gaps", 1.0), []
            if check and (place := places.get(shown_name(column))) is not None:
                counts = check.histograms.counts[place]
                # The check sees only the commonest few of many categories.
                important = check.relevance[place] >= min(_IMPORTANT, check.relevance.max()) or "common" in column
                gaps = max(gaps, (counts[:, EMPTY] / (counts.sum(1) + _ENOUGH_ROWS)).max())
                edges = check.usual_edges(place)
            found.append((important, gaps, *_bounds(column, edges)))
        return cls(encoder, check, *map(np.array, zip(*found, strict=True)))

    def explains(self, read: Values, column: Column) -> bool:
        """Whether some mix of the classes looks like this, as a file of the rare class alone does."""
        if self.check is None:
            return False
        found = tally(self.check.bins(Features(self.encoder.named_columns(self.encoder.encode(read)))))
        return self.check.unexplained(found).get(shown_name(column), 1.0) < _UNEXPLAINED


def _bounds(column: Column, edges: list[float]) -> tuple[float, float, float, float]:
    if "categories" in column or "part" in column:  # later dates are expected
        return 0.0, math.inf, -math.inf, math.inf
    low, high = column["low"], column["high"]
    sizes = sorted(abs(unscaled(column, edge)) for edge in edges) or [0.0, 0.0, max(-low, high) or math.inf]
    small = sizes[0] if low > 0 or high < 0 else sizes[:2][-1]  # one edge may lie next to zero
    median = abs(column["median"])  # a value that most rows share may lie far from any edge
    reach = _FAR * (high - low or abs(high) or 1)
    return min(small, median or small) / _RESCALED, max(sizes[-1], median) * _RESCALED, low - reach, high + reach


class ChangedColumns:
    """Counts the strange cells of one call, a chunk at a time."""

    def __init__(self, usual: Usual) -> None:
        self._usual, self._rows, self._origin = usual, 0, ""
        self._named = np.array(["complete" in column for column in usual.encoder.columns])  # not dates or flags
        self._counts: Counter[tuple[int, int]] = Counter()  # by column and kind of strangeness
        self._first: dict[tuple[int, int], tuple[Rows, int]] = {}
        self._samples: dict[tuple[int, int], Values] = {}  # a chunk that is mostly of another size
        self._values: dict[tuple[int, int], set[Any]] = defaultdict(set)  # enough of them to tell whether they vary

    def read(self, rows: Rows) -> Values:
        """The rows for the encoder, which need not read them again."""
        usual, read = self._usual, self._usual.encoder.reader.read(rows)
        values, sizes = read.values, np.abs(read.values)
        self._rows, self._origin = self._rows + len(rows), rows.origin
        strange = {
            _EMPTY: read.empty,
            _LARGE: sizes > usual.large,
            _SMALL: (sizes < usual.small) & (sizes > 0),
            _FAR_OUT: (values < usual.least) | (values > usual.most),
            _UNSEEN: (values == UNSEEN) & self._named & ~read.empty,
        }
        for kind, cells in strange.items():
            for index in np.flatnonzero(cells.any(0)).tolist():
                key, found = (index, kind), np.flatnonzero(cells[:, index])
                self._counts[key] += len(found)
                self._first.setdefault(key, (rows, int(found[0])))
                if kind in (_LARGE, _SMALL) and len(found) >= _MOST * (~read.empty[:, index]).sum():
                    self._samples.setdefault(key, read)
                if kind in (_SMALL, _UNSEEN) and len(found) > 1 and len(self._values[key]) < _MANY_VALUES:
                    self._values[key].update(
                        rows[found].distinct(usual.encoder.columns[index]["name"])[1][: 2 * _MANY_VALUES]
                    )
        return read

    def conclude(self, *, stop: bool) -> None:
        """With `stop`, an important column that has changed as a whole is an error. The rest gets a warning."""
        findings: dict[str, tuple[bool, str]] = {}
        for index in sorted({index for index, _ in self._counts}):
            column = self._usual.encoder.columns[index]
            if found := next(self._findings(index, column), None):
                findings.setdefault(column["name"], (found[0] and self._usual.important[index], found[1]))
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

    def _findings(self, index: int, column: Column) -> Iterator[tuple[bool, str]]:
        """The gravest first, and whether each is about the whole column."""
        rows, gaps = self._rows, self._usual.gaps[index]
        empty, large, small, far, unseen = (self._counts[index, kind] for kind in range(5))
        whole, present = f"{self._origin}, column {column['name']!r}", rows - empty
        if (empty >= _WHOLLY * rows and gaps < 0.5 and gaps**rows < _UNLIKELY) or (not gaps and 2 * empty > rows):
            usually = "seldom" if gaps else "never"
            yield (
                empty >= max(_WHOLLY * rows, _ENOUGH_ROWS),
                f"{whole} is empty in {empty:,} of {rows:,} row(s), and {usually} was in training. Check the export.",
            )
        span = f"{column['low']:g} to {column['high']:g}" if "low" in column else ""
        small *= len(self._values[index, _SMALL]) >= _MANY_VALUES  # a rate may well rest near zero
        for kind, count, word in ((_LARGE, large, "larger"), (_SMALL, small, "smaller")):
            most = count >= max(_MOST * present, _ENOUGH_ROWS)
            if most and not self._usual.explains(self._samples[index, kind], column):
                yield (
                    True,
                    f"{self._cell(index, kind)} is far {word} than is usual in the model's range, {span}, as are "
                    f"{count:,} of {rows:,} rows. Check the unit.",
                )
        if far:
            yield False, f"{self._cell(index, _FAR_OUT)} is far outside the model's range, {span}. Check the unit."
        if not unseen:
            return
        stranger = f"{self._cell(index, _UNSEEN)} is not among the training rows' categories"
        many = len(self._values[index, _UNSEEN]) >= max(min(len(column["categories"]) // 2, _MANY_VALUES), 2)
        if unseen >= max(_WHOLLY * present, _ENOUGH_ROWS):
            yield many, f"{stranger}, nor are {unseen:,} of {rows:,} rows. Check how the column is written."
        if column["complete"]:
            yield False, f"{stranger}. Rows with such a value are judged by their other columns."
