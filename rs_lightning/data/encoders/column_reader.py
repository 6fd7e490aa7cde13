"""A table's cells as a number or a category's index per column, read as training decided."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rs_lightning.data.encoders.categories import UNSEEN, Categories
from rs_lightning.data.encoders.columns import Column
from rs_lightning.data.encoders.dates import new_date_parts, part_values
from rs_lightning.data.tables.cells import MISSING, category_of
from rs_lightning.data.tables.rows import Rows
from rs_lightning.errors import InputError


@dataclass(frozen=True)
class Values:
    """What was read from `rows`. `empty` has its shape, since a gap among categories is not NaN."""

    rows: Rows
    values: np.ndarray
    empty: np.ndarray

    def __len__(self) -> int:
        return len(self.values)


class ColumnReader:
    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns
        self._categories = {i: Categories(c["categories"]) for i, c in enumerate(columns) if "categories" in c}

    def read(self, rows: Rows) -> Values:
        values = np.empty((len(rows), len(self._columns)), order="F")
        empty, dates = np.zeros_like(values, dtype=bool), {}
        for index, column in enumerate(self._columns):
            name = column["name"]
            if "part" in column:
                if name not in dates:
                    dates[name] = new_date_parts(rows, column)
                values[:, index] = part_values(column, dates[name])
                empty[:, index] = np.isnan(dates[name]["year"])
            elif "categories" in column:
                values[:, index], empty[:, index] = self._codes(rows, index)
            else:
                values[:, index], worded = _numbers(rows, column)
                empty[:, index] = np.isnan(values[:, index]) & ~worded
        return Values(rows, values, empty)

    def _codes(self, rows: Rows, index: int) -> tuple[np.ndarray, np.ndarray]:
        column, known = self._columns[index], self._categories[index]
        which, cells = rows.distinct(column["name"])
        categories = [category_of(cell) for cell in cells]
        if "flags" in column:
            codes = {word: code for code, word in enumerate(column["categories"])}
            return np.array([codes.get(word, UNSEEN) for word in categories])[which], np.zeros(len(rows), bool)
        for position, cell in enumerate(cells):
            if not isinstance(cell, str) and len(alike := known.alike(categories[position])) > 1:
                raise InputError(
                    f"{rows.complaint(column['name'], int(np.argmax(which == position)))} is stored as a number, so "
                    f"it could be any of the codes {alike}. Store the column as text."
                )
        empty = np.array([category in MISSING for category in categories], dtype=bool)
        return np.array(list(map(known.code, cells, categories)))[which], empty[which]


def _numbers(rows: Rows, column: Column) -> tuple[np.ndarray, np.ndarray]:
    """NaN where a cell is empty or has one of the column's words, and which cells have those."""
    name = column["name"]
    values, unread = rows.try_numbers(name)
    if unread.any():
        worded = rows[np.flatnonzero(unread)]
        codes, words = worded.categories(name)
        if (strange := ~np.isin(words, column.get("words", []))[codes]).any():
            complaint = worded.complaint(name, int(strange.argmax()))
            raise InputError(f"{complaint} is not a number. Mend or empty the cell.")
    return values, unread
