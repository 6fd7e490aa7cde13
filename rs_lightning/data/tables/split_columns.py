"""The columns that decide a row's split: its name, the unit that the row belongs to, or its time."""

import warnings
from collections.abc import Collection, Sequence

import numpy as np

from rs_lightning.data.groups import NO_GROUP, on_their_own
from rs_lightning.data.source import TEST, TRAIN, VAL
from rs_lightning.data.tables.cells import unpadded
from rs_lightning.data.tables.dates import DateReading, is_month_and_year, proven_day_first
from rs_lightning.data.tables.rows import Rows, match_column
from rs_lightning.errors import InputError

PART_NAMES = {"train": TRAIN, "training": TRAIN, "val": VAL, "valid": VAL, "validation": VAL, "dev": VAL, "test": TEST}


def read_parts(rows: Rows, name: str) -> np.ndarray:
    codes, categories = rows.categories(name)
    parts = np.array([PART_NAMES.get(category, -1) for category in categories])[codes]
    if (parts < 0).any():
        raise InputError(f"{rows.complaint(name, int(parts.argmin()))} is no split. Write train, val or test.")
    if not (parts == TRAIN).any():
        raise InputError(f"{rows.origin}: no row has 'train' in the column {name!r}. Mark the training rows.")
    return parts


def read_groups(rows: Rows, name: str) -> np.ndarray:
    codes, categories = rows.categories(name)
    return np.unique([unpadded(category) for category in categories], return_inverse=True)[1][codes]


def read_units(tables: Sequence[Rows], name: str) -> np.ndarray:
    """A code per row, shared by the files. A row is alone if its cell is empty, or its held-out file has none."""
    for rows in tables:
        if rows is tables[0] or match_column(name, rows.layout.names):
            rows.find(name)  # refuses a name that is missing or repeated
    codes = shared_codes(tables, name, [""])
    for rows, empty in zip(tables, np.split(codes < 0, np.cumsum([len(rows) for rows in tables[:-1]])), strict=True):
        if not match_column(name, rows.layout.names):
            warnings.warn(f"{rows.origin} has no column {name!r}, so overlap with training is unchecked.", stacklevel=2)
        elif empty.any():
            warnings.warn(
                f"{rows.origin}: {empty.sum():,} row(s) have no {name!r}, from {rows.place(int(empty.argmax()))}. "
                "Each is split on its own.",
                stacklevel=2,
            )
    return on_their_own(codes)


def shared_codes(tables: Sequence[Rows], name: str, blanks: Collection[str]) -> np.ndarray:
    """A code per row of all the files. It is NO_GROUP for one of the `blanks`, and where a file lacks the column."""
    index, found = dict.fromkeys(blanks, NO_GROUP), []
    for rows in tables:
        present = match_column(name, rows.names)
        codes, categories = rows.categories(name) if present else (np.zeros(len(rows), dtype=int), [""])
        # One file may store 007 and another 7. Joining two units by mistake leaks nothing.
        found.append(np.array([index.setdefault(unpadded(c), len(index) - len(blanks)) for c in categories])[codes])
    return np.concatenate(found)


def read_times(tables: Sequence[Rows], name: str, day_first: bool | None) -> np.ndarray:
    """A number per row that rises with time: the column's own, or seconds if it holds dates."""
    cells = [cell for rows in tables for cell in rows.distinct(name)[1]]
    numbers = [rows.try_numbers(name) for rows in tables]
    if any(unread.any() for _, unread in numbers) or all(map(is_month_and_year, cells)):
        day_first = proven_day_first(cells) if day_first is None else day_first
        times = [rows.dates(name, DateReading(day_first)) for rows in tables]
    else:
        times = [found for found, _ in numbers]
    for rows, found in zip(tables, times, strict=True):
        if np.isnan(found).any():
            raise InputError(
                f"{rows.complaint(name, int(np.isnan(found).argmax()))} is no time, so the row cannot be "
                "placed. Fill the cell, or remove the row."
            )
    return np.concatenate(times)
