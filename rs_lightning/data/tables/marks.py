"""Which decimal mark each column of a table uses."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from rs_lightning.data.tables.cells import Cells, declares_categories, is_text, readings
from rs_lightning.data.tables.layout import Layout
from rs_lightning.errors import InputError

_STATED = {None: "", "point": ".", "comma": ","}
_EITHER = r"-?[1-9][0-9]{0,2}[.,][0-9]{3}"


def sample_size(width: int) -> int:
    """How many of a table's first rows are searched for proof."""
    return max(50_000 // max(width, 1), 200)


class Marks:
    """As the user says, as the column's first cells prove, as in training, or as the other columns' cells prove."""

    def __init__(
        self, sample: Mapping[str, Cells], decimal: str | None, delimiter: str | None, trained: Layout
    ) -> None:
        if decimal not in tuple(_STATED):
            raise InputError(f"The decimal mark must be point or comma, not {decimal!r}.")
        self._sample, self._stated, self._delimiter, self._trained = sample, _STATED[decimal], delimiter, trained
        self._proofs: dict[str, str] = {}

    def __getitem__(self, name: str) -> str:
        """The marks that the column may use."""
        if known := self.known(name):
            return known
        # Semicolons usually come with decimal commas, and a comma in "1,234" is as likely to be decimal as not.
        commas = self._delimiter == ";" or any("," in text for text in _with_marks(self._first(name)))
        return ",." if commas or self._trained.marks.get(name) == "," else "."

    def known(self, name: str) -> str:
        """The marks for which there is evidence, if any."""
        return self._stated or self._proven(name) or self._remembered.get(name) or self._elsewhere

    def _first(self, name: str) -> Cells:
        return self._sample[name][: sample_size(len(self._sample))]

    def _proven(self, name: str) -> str:
        if name not in self._proofs:
            self._proofs[name] = _proof(self._first(name)) if name in self._sample else ""
        return self._proofs[name]

    @cached_property
    def _remembered(self) -> Mapping[str, str]:
        """Training's marks, unless this table shows that it was saved in another way."""
        marks, delimiters = self._trained.marks, {self._delimiter, self._trained.delimiter} - {None}
        changed = len(delimiters) > 1 or any(self._proven(name) not in ("", mark) for name, mark in marks.items())
        return {} if changed else marks

    @cached_property
    def _elsewhere(self) -> str:
        return "".join(
            sorted({m for name in self._sample if name not in self._trained.ignored for m in self._proven(name)})
        )


def _proof(cells: Cells) -> str:
    """The marks that some cell proves to be decimal, by being a number under that mark only."""
    proven = set()
    if not isinstance(cells, np.ndarray) and is_text(cells):  # Arrow settles the plain numbers, which are most.
        cells = cells.filter(pc.invert(pc.match_substring_regex(cells, rf"^({_EITHER}|[^.,]*)$")))
        for mark in ".," if len(cells) else "":
            plain = pc.match_substring_regex(cells, rf"^-?[0-9]+[{mark}][0-9]+$")
            proven |= {mark} if pc.any(plain).as_py() else set()
            cells = cells.filter(pc.invert(plain))
    found = (readings(text) for text in _with_marks(cells) if len(text) < 40)
    return "".join(sorted(proven.union(*(numbers for numbers in found if len(numbers) == 1))))


def _with_marks(cells: Cells) -> set[str]:
    if isinstance(cells, np.ndarray):
        values = cells.tolist() if cells.dtype == object else []
    else:
        values = cells.unique().to_pylist() if is_text(cells) or declares_categories(cells) else []
    return {cell for cell in values if isinstance(cell, str) and ("." in cell or "," in cell)}
