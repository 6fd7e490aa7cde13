"""CSV and its like. Arrow reads blocks of plain lines, and the csv module those with anything to forgive or refuse."""

import csv
import io
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rs_lightning.data.labels import name_of
from rs_lightning.data.tables.cells import readings
from rs_lightning.data.tables.decoding import open_text, survey
from rs_lightning.data.tables.grids import LONGEST_CELL, Blocks, Grid, Numbered, find_header, top
from rs_lightning.errors import InputError

_CHARACTERS_PER_CELL = 4  # about the least, so that a block has no more rows than were asked for
# The csv module's own limit of 128 KiB refuses long documents.
csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))


class StrayQuote(InputError):
    """A quotation mark that was probably meant as text."""


class Delimited(Grid):
    """Read with the delimiter under which the `wanted` columns appear and the rows have the most even length."""

    unit = "line"
    delimiter: str

    def __init__(
        self, path: Path, wanted: Sequence[str], header: bool | None, encoding: str | None, trained: str | None
    ) -> None:
        self.path, self._quoted, self._warned = path, True, False
        self._codec, lines, quotes = survey(path, encoding, trained)
        samples = {delimiter: self._top(delimiter) for delimiter in ",\t;|"}
        if not samples[","]:
            raise InputError(f"{path} is empty. Export the table again.")

        def fit(delimiter: str) -> tuple[int, int, int]:
            sample = samples[delimiter] or [(0, ())]
            found, index = (0, 0) if header is False else find_header(sample, wanted)
            width = len(sample[index][1])
            even = Counter(len(row) for _, row in sample)[width] if width > 1 else 0
            # With no names to go by, commas that tie with another delimiter are decimal ones.
            return found, even, header is False and even and delimiter != ","

        self.delimiter = max(samples, key=fit)
        self._take(samples[self.delimiter], wanted, header)
        if self.delimiter == "\t" and quotes and not self._reads_through():
            # Most programs quote nothing between tabs, so there a stray quotation mark is only text.
            self._quoted = False
            self._take(self._top("\t"), wanted, header)
        self.length = lines - self._header_at

    def blocks(self, positions: Sequence[int], size: int) -> Blocks:
        characters = min(size * len(self.header) * _CHARACTERS_PER_CELL, LONGEST_CELL // 2)
        with open_text(self.path, self._codec) as file:
            line = sum(len(lines) for _, _, lines in self._records(file, 1, until=self._header_at)) + 1
            while text := file.read(characters) + file.readline():
                if (table := self._plain(text)) is not None:
                    yield np.arange(line, line + len(table)), [table.column(p).chunk(0) for p in positions]
                    line += len(table)
                    continue
                lines = io.StringIO(text, newline="").readlines()
                # The block's last cell may run on into the file's next lines.
                records = list(self._records(chain(lines, file), line, until=line + len(lines) - 1))
                line = records[-1][0] + len(records[-1][2])
                if rows := list(self._body(self._checked(records))):
                    columns = [pa.array([row[p] for _, row in rows], pa.string()) for p in positions]
                    yield np.array([number for number, _ in rows]), columns

    def _take(self, sample: list[Numbered], wanted: Sequence[str], header: bool | None) -> None:
        self._take_header(sample, wanted, header)
        cells = list(self._header_row or sample[0][1])
        self._stored_width = len(cells)
        while self._header_row and len(cells) > 1 and not name_of(cells[-1]):
            cells.pop()
        self.header = dict(enumerate(cells))

    def _top(self, delimiter: str) -> list[Numbered]:
        def rows() -> Iterator[Numbered]:
            reader, line = self._reader(file, delimiter, strict=False), 1
            try:
                for row in reader:
                    yield line, row if "".join(row).strip() else ()
                    line = reader.line_num + 1
            except csv.Error:  # Further down, the delimiter on trial may be to blame.
                if line == 1:
                    raise self._long_cell(line, reader.line_num) from None

        with open_text(self.path, self._codec) as file:
            return top(rows())

    def _reader(self, lines: Iterable[str], delimiter: str, *, strict: bool) -> Any:
        quoting: Any = csv.QUOTE_MINIMAL if self._quoted else csv.QUOTE_NONE
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict, quoting=quoting)

    def _reads_through(self) -> bool:
        try:
            return all(self.blocks([], 10_000))
        except StrayQuote:
            return False

    def _plain(self, text: str) -> pa.Table | None:
        """The block, if each line is a full row of data on which Arrow and the csv module agree."""
        content = text.encode()
        if (
            len(text) > LONGEST_CELL
            or "\ufeff" in text
            or (('"' in text or " " in text) and not self._regular(content))
        ):
            return None
        names = [str(position) for position in range(self._stored_width)]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter, quote_char=self._quoted and '"', ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None
        beyond = any(pc.any(pc.not_equal(cells, "")).as_py() for cells in table.columns[len(self.header) :])
        return None if beyond or _has_row(table, [""] * len(names)) or _has_row(table, self._header_row) else table

    def _regular(self, content: bytes) -> bool:
        """Whether no cell starts with a space, and every quoted one is well formed and stays on its line."""
        end = rf"{self.delimiter}\r\n"
        cell = rf'"([^"\r\n]|"")*"|[^ "{end}][^{end}]*' if self._quoted else rf"[^ {end}][^{end}]*"
        return pc.match_substring_regex(pa.array([content]), rf"^(({cell})?([{end}]|$))*$")[0].as_py()

    def _records(self, lines: Iterable[str], line: int, until: int) -> Iterator[tuple[int, list[str], list[str]]]:
        """Each record that starts by line `until`: its first line's number, its cells and its lines."""
        taken: list[str] = []

        def taking() -> Iterator[str]:
            for text in lines:
                taken.append(text)
                yield text

        reader = self._reader(taking(), self.delimiter, strict=True)
        try:
            while line <= until:
                yield line, next(reader), taken.copy()
                line += len(taken)
                taken.clear()
        except csv.Error as error:
            if "field limit" in str(error):
                raise self._long_cell(line, len(taken)) from None
            raise self._stray_quote(line, f"is out of place or never closed ({error})") from None

    def _checked(self, records: Iterable[tuple[int, list[str], list[str]]]) -> Iterator[Numbered]:
        width = len(self.header)
        for number, row, lines in records:
            if len(lines) > 1 and width > 1:
                self._check_joined(number, lines)
            if not "".join(row).strip():
                if len(row) > 1 or width == 1:  # A blank line is a row only where a row has one cell.
                    yield number, ()
            elif len(row) < width or "".join(row[width:]).strip():
                named = len(row) == width + 1 and number == self._header_at + 1
                hint = " If rows start with row names, as R writes them, save with row.names=FALSE." if named else ""
                raise InputError(
                    f"{self.path}, line {number}: expected {width} cells, as on line {self._header_at or 1}, and found "
                    f"{len(row)}: {self.delimiter.join(row)[:60]!r}. Remove notes and incomplete rows, and put quotes "
                    f"round any cell that contains {self.delimiter!r}.{hint}"
                )
            else:
                yield number, row

    def _check_joined(self, number: int, lines: list[str]) -> None:
        """Two stray marks, as in `"big` and a later `12"`, make one well-formed cell of all the rows between."""
        rows = [line.split(self.delimiter) for line in lines if line.strip()]
        if any(len(row) != self._stored_width for row in rows):
            return
        what = f"joins all up to line {number + len(lines) - 1} into one row, though each line could be a row"
        first, last = ([bool(readings(cell)) for cell in row] for row in (rows[0], rows[-1]))
        if self.delimiter == "\t" or (first == last and any(first)):
            raise self._stray_quote(number, what)
        if not self._warned:
            self._warned = True
            warnings.warn(f"{self.path}, line {number}: a quotation mark {what}. Check that it should.", stacklevel=2)

    def _long_cell(self, line: int, lines: int) -> InputError:
        remedy = "Shorten it" + ", or close its quotation mark" * (lines > 1)
        return InputError(f"{self.path}, line {line}: a cell has over {LONGEST_CELL:,} characters. {remedy}.")

    def _stray_quote(self, line: int, what: str) -> StrayQuote:
        return StrayQuote(
            f'{self.path}, line {line}: a quotation mark {what}. Put the whole cell in quotes, and write each " inside '
            'it as "".'
        )


def _has_row(table: pa.Table, cells: Sequence[str]) -> bool:
    """Whether some row has these cells, give or take spaces."""
    rows = None
    for column, cell in zip(table.columns, cells, strict=False):
        same = pc.equal(pc.utf8_trim_whitespace(column), cell.strip())
        rows = same if rows is None else pc.and_(rows, same)
        if not pc.any(rows).as_py():
            return False
    return rows is not None
