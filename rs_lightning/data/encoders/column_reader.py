"""A table's cells as a number or a category's index per column, with warnings of what training never saw."""

import math
import warnings
from collections.abc import Sequence

import numpy as np

from rs_lightning.data.encoders.categories import UNSEEN, Categories
from rs_lightning.data.encoders.columns import Column
from rs_lightning.data.encoders.dates import date_parts, part_values
from rs_lightning.data.tables.cells import MISSING, category_of
from rs_lightning.data.tables.rows import Rows

_FAR = 3  # times the width of the training range, for a single cell
_ENOUGH_ROWS = 20  # to speak of most of them
_UNLIKELY = 1e-6
# By Chebyshev's inequality, under 3% of training was this many standard deviations from its mean.
_DEVIATIONS = 6


class ColumnReader:
    """Each column is warned of once."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns
        self._categories = {i: Categories(c["categories"]) for i, c in enumerate(columns) if "categories" in c}
        self._warned: set[str] = set()
        self._low, self._high = np.array([_training_range(column) for column in columns]).T

    def read(self, rows: Rows) -> np.ndarray:
        values, dates = np.empty((len(rows), len(self._columns)), order="F"), {}
        for index, column in enumerate(self._columns):
            name = column["name"]
            if "part" in column:
                if name not in dates:
                    dates[name] = date_parts(rows, name, column["day_first"])
                values[:, index] = part_values(column, dates[name])
            else:
                values[:, index] = self._codes(rows, index) if "categories" in column else rows.numbers(name)
        if rows.new:
            inside = (values >= self._low) & (values <= self._high)
            for index in np.flatnonzero(~inside.all(axis=0)).tolist():
                self._check_empty(rows, self._columns[index], np.isnan(values[:, index]))
                self._check_range(rows, index, values[:, index])
        return values

    def _codes(self, rows: Rows, index: int) -> np.ndarray:
        column, known = self._columns[index], self._categories[index]
        name = column["name"]
        which, cells = rows.distinct(name)

        def complaint(position: int) -> str:
            return rows.complaint(name, int(np.argmax(which == position)))

        categories = [category_of(cell) for cell in cells]
        codes = [known.code(category) for category in categories]
        if rows.new and not MISSING.isdisjoint(categories):
            self._check_empty(rows, column, np.array([category in MISSING for category in categories])[which])
        for position, cell in enumerate(cells):
            if (
                not isinstance(cell, str)
                and name not in self._warned
                and len(alike := known.alike(categories[position])) > 1
            ):
                self._warn(
                    name,
                    f"{complaint(position)} is stored as a number, so it could be any of the codes {alike}. Store "
                    "the column as text.",
                )
        if column["complete"] and UNSEEN in codes and name not in self._warned:
            self._warn(
                name,
                f"{complaint(codes.index(UNSEEN))} is not among the training rows' categories. Rows with such a value "
                "are judged by their other columns.",
            )
        return np.array(codes)[which]

    def _check_empty(self, rows: Rows, column: Column, missing: np.ndarray) -> None:
        if column["name"] in self._warned:
            return
        had_gaps = column.get("flag_missing") or not MISSING.isdisjoint(column.get("categories", ()))
        gaps = column.get("gaps", 0.9 if had_gaps else 0)  # Format 1 knows only whether there were any.
        if (gaps == 0 and missing.mean() > 0.5) or (missing.all() and gaps ** len(missing) < _UNLIKELY):
            self._warn(
                column["name"],
                f"{rows.origin}, column {column['name']!r} is empty in {missing.sum():,} of {len(missing):,} row(s), "
                f"from {rows.place(int(missing.argmax()))}, and {'seldom' if gaps else 'never'} was in training. "
                "Their predictions may be poor. Check the export.",
            )

    def _check_range(self, rows: Rows, index: int, values: np.ndarray) -> None:
        column, low, high = self._columns[index], self._low[index], self._high[index]
        present = ~np.isnan(values)
        beyond = np.where(present, np.maximum(low - values, values - high), 0)
        most = present.sum() >= _ENOUGH_ROWS and (beyond > (high - low) / 10).sum() > present.sum() / 2
        if most or ("low" in column and beyond.max() > _FAR * (high - low or abs(high) or 1)):
            self._warn(
                column["name"],
                f"{rows.complaint(column['name'], int(beyond.argmax()))} is far outside the training rows' range"
                + (f", {low:g} to {high:g}" if "low" in column else "")
                + (", and most of the column is outside it" if most else "")
                + ". Such rows' predictions may be poor. Check the unit.",
            )

    def _warn(self, name: str, message: str) -> None:
        if name not in self._warned:
            self._warned.add(name)
            warnings.warn(message, stacklevel=3)


def _training_range(column: Column) -> tuple[float, float]:
    """Later dates are expected, so they have none. Format 1 has no range, and gets one from its scaling."""
    if "categories" in column or "part" in column:
        return -math.inf, math.inf
    if "low" in column:
        return column["low"], column["high"]
    ends = column["mean"] + np.array([-_DEVIATIONS, _DEVIATIONS]) * column["std"]
    if column["knee"]:
        ends = np.sign(ends) * column["knee"] * np.expm1(np.minimum(np.abs(ends), 200))
    return column["median"] + ends[0], column["median"] + ends[1]
