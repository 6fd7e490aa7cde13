"""What every table format gives, and the search for the header among the rows of those that have no schema."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from rs_lightning.data.labels import name_of
from rs_lightning.data.tables.cells import Cells, number_of
from rs_lightning.data.tables.rows import listed
from rs_lightning.errors import InputError

Numbered = tuple[int, Sequence[Any]]  # a row's number, and its cells; or () if they are all empty
Blocks = Generator[tuple[np.ndarray, list[Cells]], None, None]  # the rows' numbers, and some of their columns

LONGEST_CELL = 16_000_000
_HEADER_WITHIN = 50


class Grid(ABC):
    """An open table file."""

    path: Path
    header: dict[int, Any]  # the cell above each column, by position
    length: int | None  # an estimate
    unit = "row"
    named = False  # whether the format itself names the columns
    delimiter: str | None = None
    _header_row: Sequence[Any] = ()
    _header_at = 0

    @cached_property
    def gaps(self) -> list[int]:
        """The rows of empty cells that any pass has met, in order."""
        return []

    @abstractmethod
    def blocks(self, positions: Sequence[int], size: int) -> Blocks:
        """A new pass over these columns, about `size` rows at a time."""

    def _take_header(self, sample: list[Numbered], wanted: Sequence[str], header: bool | None) -> None:
        """`header` is False if the file has none, and True if the row that has the `wanted` names is to be believed."""
        if header is False:
            return
        index = find_header(sample, wanted)[1]
        self._header_at, self._header_row = sample[index]
        above = [number for number, row in sample[:index] if _filled(row) >= _filled(self._header_row) > 1]
        if header is None and (value := _value_taken_for_name(sample, index, wanted, first=not above)):
            names = [name_of(cell) for cell in sample[find_header(sample, [])[1]][1]]
            raise InputError(
                f"{self.path} has no column {value!r}: that is a value in {self.unit} {self._header_at}. Its first row "
                f"is: {listed(names, 30)}. If it has no header, set data.header=false and name the columns 1, 2 and "
                f"so on. If {self.unit} {self._header_at} is the header, set data.header=true."
            )
        if above and header is None:
            warnings.warn(
                f"{self.path}: the header is {self.unit} {self._header_at}, so {len(above)} full row(s) above it are "
                "passed over.",
                stacklevel=2,
            )

    def _body(self, rows: Iterable[Numbered]) -> Iterable[Numbered]:
        """Without empty rows, or the header, which files that were joined end to end repeat."""
        header = self._header_row
        for number, row in rows:
            if number <= self._header_at:
                continue
            if not row:
                if not self.gaps or number > self.gaps[-1]:
                    self.gaps.append(number)
            elif not (len(row) > 1 and row[1:] == header[1:] and name_of(row[0]) == name_of(header[0])):
                yield number, row


def top(rows: Iterable[Numbered]) -> list[Numbered]:
    return list(islice((numbered for numbered in rows if numbered[1]), _HEADER_WITHIN))


def find_header(sample: list[Numbered], wanted: Sequence[str]) -> tuple[int, int]:
    """How many wanted names the header has, and its index in the sample. Titles above it are mostly empty rows."""
    keys = {_key(name) for name in wanted}
    widest = max(_filled(row) for _, row in sample)
    fits = []
    for _, row in sample:
        fits.append((len(keys.intersection(_key(cell) for cell in row if cell is not None)), 2 * _filled(row) > widest))
        if fits[-1] == (len(keys), True):
            break
    return max(fits)[0], fits.index(max(fits))


def _value_taken_for_name(sample: list[Numbered], index: int, wanted: Sequence[str], *, first: bool) -> str | None:
    """The one wanted name in a row, if the row's other cells look like data: numbers, or values that recur below."""
    row, keys = sample[index][1], {_key(name) for name in wanted}
    cells = {position: _key(cell) for position, cell in enumerate(row) if cell is not None and _key(cell)}
    named = [position for position, key in cells.items() if key in keys]
    if len(named) != 1:
        return None

    def recurs(position: int) -> bool:
        others = (other for _, other in sample if other != row and len(other) > position)
        return any(_key(other[position]) == cells[position] for other in others)

    found = {p: number_of(key, "." if "." in key else ",") for p, key in list(cells.items())[:30] if p not in named}
    if 2 * sum(number is not None or recurs(position) for position, number in found.items()) <= len(found):
        return None
    # Years, wavelengths and pandas's 0, 1, 2 are numbers that name columns.
    numbers = [number for number in found.values() if number is not None]
    rising = numbers == sorted(set(numbers))
    whole = all(number.is_integer() for number in numbers)
    if first and ((rising and len(numbers) > 2) or (whole and not recurs(named[0]))):
        return None
    return name_of(row[named[0]])


def _key(cell: Any) -> str:
    return name_of(cell).casefold()


def _filled(row: Sequence[Any]) -> int:
    return len(row) - row.count(None) - row.count("")
