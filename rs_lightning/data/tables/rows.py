"""Some rows of a table, whose cells stay as stored until they are asked for as numbers, categories or text."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rs_lightning.data.labels import name_of
from rs_lightning.data.tables.cells import Cells, category_of, distinct, is_text, parse_numbers, readings
from rs_lightning.data.tables.dates import DateReading, parse_dates
from rs_lightning.data.tables.layout import Layout
from rs_lightning.data.tables.marks import Marks
from rs_lightning.display.terminal import printable
from rs_lightning.errors import InputError, suggestion


@dataclass(frozen=True)
class Rows:
    """`places` holds each row's number in `origin`, in lines or rows (`unit`)."""

    columns: Mapping[str, Cells]
    places: np.ndarray
    origin: str
    unit: str
    marks: Marks
    layout: Layout
    picked: np.ndarray | None = None  # A selection copies no cells, so that a split costs no memory.
    prefix: str = "data."  # of the settings that messages name. The estimator's have none.

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, positions: np.ndarray | slice) -> "Rows":
        if isinstance(positions, slice) and self.picked is None:
            columns = {name: cells[positions] for name, cells in self.columns.items()}
            return replace(self, columns=columns, places=self.places[positions])
        picked = np.arange(len(self)) if self.picked is None else self.picked
        return replace(self, picked=picked[positions], places=self.places[positions])

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    def find(self, name: object) -> str:
        """The table's spelling of a column's name."""
        if isinstance(name, str) and name in self.columns:
            return name
        found = find_column(name, self.layout.names, self.origin)
        refuse_repeated([found], self.layout.names, self.origin, self.prefix)
        return found

    def stored(self, name: str) -> Cells:
        cells = self.columns[self.find(name)]
        if self.picked is None:
            return cells
        # Arrow joins a column's blocks before it takes from them, so give it only those that it needs.
        first, last = (self.picked.min(), self.picked.max()) if len(self) else (0, 0)
        return cells[first : last + 1].take(self.picked - first)

    def cells(self, name: str) -> pd.Series:
        """A column for pandas. Text stays in Arrow's memory."""
        cells = self.stored(name)
        if not isinstance(cells, np.ndarray):
            cells = (
                pd.arrays.ArrowExtensionArray(cells) if is_text(cells) else cells.to_pandas(integer_object_nulls=True)
            )
        return pd.Series(cells, name=self.find(name), copy=False)

    def distinct(self, name: str) -> tuple[np.ndarray, list[Any]]:
        """Which of the column's different values each row has, and those values."""
        try:
            return distinct(self.stored(name))
        except TypeError:
            raise InputError(
                f"{self.origin}, column {name!r} holds lists. Multi-label data is not supported: give a row one value."
            ) from None

    def categories(self, name: str, key: Callable[[Any], str] = category_of) -> tuple[np.ndarray, list[str]]:
        """Which category each row has, and their names."""
        codes, values = self.distinct(name)
        index: dict[str, int] = {}
        merged = [index.setdefault(key(value), len(index)) for value in values]
        return codes if len(index) == len(values) else np.array(merged)[codes], list(index)

    def try_numbers(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """A column as float64, and which cells are no numbers. A cell that could be two numbers is an error."""
        cells = self.stored(name)
        values, unread = parse_numbers(cells, self.marks[self.find(name)] if _may_hold_text(cells) else ".")
        if unread.any() and all(readings(text) for text in self[np.flatnonzero(unread)[:1000]].texts(name)):
            remedy = "Say which mark the file uses: data.decimal=point or comma in training, --decimal point or comma "
            remedy = f"{remedy}in prediction." if self.prefix else "Convert the column to numbers."
            raise InputError(f"{self.complaint(name, int(unread.argmax()))} leaves the decimal mark in doubt. {remedy}")
        return values, unread

    def numbers(self, name: str) -> np.ndarray:
        values, unread = self.try_numbers(name)
        if unread.any():
            raise InputError(f"{self.complaint(name, int(unread.argmax()))} is not a number. Mend or empty the cell.")
        return values

    def dates(self, name: str, reading: DateReading) -> np.ndarray:
        """Seconds from 1970, NaN where missing."""
        codes, values = self.distinct(name)
        seconds = parse_dates(values, reading, lambda c: self.complaint(name, int(np.argmax(codes == c))), self.prefix)
        return seconds[codes]

    def texts(self, name: str) -> list[str]:
        cells = self.stored(name)
        if is_text(cells):
            return cells.fill_null("").to_pylist()  # type: ignore[union-attr]
        return [_text(cell) for cell in self.cells(name).array]

    def place(self, position: int) -> str:
        return f"{self.unit} {self.places[position]}"

    def complaint(self, name: str, position: int) -> str:
        cell = self[position : position + 1].texts(name)[0]
        return f"{self.origin}, {self.place(position)}, column {name!r}: {cell[:60]!r}"

    def remembered(self, names: Iterable[str]) -> Layout:
        """The layout, with what is known of these columns' decimal marks."""
        marks = {name: self.marks.known(name) for name in names if _may_hold_text(self.columns[name])}
        return replace(self.layout, marks={name: mark for name, mark in marks.items() if mark})


def column_name(cell: Any, position: int) -> str:
    return name_of(cell) or f"Unnamed: {position}"


def match_column(name: object, columns: Collection[str]) -> str | None:
    """The column with this name; failing that, the only one that has it in another case."""
    wanted = name_of(name)
    matches = {wanted} if wanted in columns else {c for c in columns if c.casefold() == wanted.casefold()}
    return matches.pop() if len(matches) == 1 else None


def find_column(name: object, columns: Collection[str], origin: str) -> str:
    if (found := match_column(name, columns)) is None:
        hint = suggestion(name_of(name), columns)
        raise InputError(f"{origin} has no column {name_of(name)!r}.{hint} Its columns are: {listed(columns, 30)}")
    return found


def refuse_repeated(used: Iterable[str], columns: Iterable[str], origin: str, prefix: str = "data.") -> None:
    counts = Counter(columns)
    for name in used:
        if counts[name] > 1:
            raise InputError(
                f"{origin} has {counts[name]} columns called {name!r}. Name each column once, or train with the name "
                f"in {prefix}ignore."
            )


def listed(names: Collection[str], most: int) -> str:
    return ", ".join(printable(name[:40]) for name in list(names)[:most]) + ", ..." * (len(names) > most)


def joined(blocks: Sequence[Cells]) -> Cells:
    """A column's blocks end to end."""
    if isinstance(blocks[0], np.ndarray):
        return np.concatenate(blocks)
    cells = pa.chunked_array(blocks)
    return cells.cast(pa.large_string()) if is_text(cells) and cells.nbytes > 1 << 30 else cells


def _may_hold_text(cells: Cells) -> bool:
    if isinstance(cells, np.ndarray):
        return cells.dtype == object and any(isinstance(cell, str) for cell in cells)
    return not pa.types.is_primitive(cells.type)


def _text(cell: Any) -> str:
    return cell.decode(errors="replace") if isinstance(cell, bytes) else "" if pd.isna(cell) is True else str(cell)
