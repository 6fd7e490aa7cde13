"""CSV, TSV, xlsx and Parquet files, read whole or in chunks.

No reader guesses a column's type: cells stay as stored until the caller asks for numbers, categories or text. A chunk
therefore means what the whole file would.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rs_lightning.data.labels import name_of
from rs_lightning.data.tables.cells import decimal_marks, parse_numbers, readings
from rs_lightning.data.tables.grids import Grid, NumberedRows, sheet_grid, text_grid
from rs_lightning.errors import InputError, suggestion

_CHUNK_CELLS = 200_000
_DECIMAL_SAMPLE_CELLS = 50_000


@dataclass(frozen=True)
class Rows:
    """Some rows of a table. The frame's index is each row's number in `origin`, in lines or rows (`unit`)."""

    frame: pd.DataFrame
    origin: str
    unit: str
    marks: Mapping[str, str]  # The decimal marks that each column may use.

    @classmethod
    def of(cls, frame: pd.DataFrame, origin: str, decimal: str | None = None) -> "Rows":
        frame = frame.set_axis(_column_names(frame.columns, origin), axis=1).reset_index(drop=True)
        return cls(frame, origin, "position", _marks(frame, decimal, "."))

    @property
    def names(self) -> list[str]:
        return list(self.frame)

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, positions: np.ndarray | slice) -> "Rows":
        return replace(self, frame=self.frame.iloc[positions])

    def place(self, position: int) -> str:
        return f"{self.unit} {self.frame.index[position]}"

    def cells(self, name: str) -> pd.Series:
        return self.frame[find_column(name, list(self.frame), self.origin)]

    def try_numbers(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """A column as float64, and which cells are no numbers. A cell that could be two numbers is an error."""
        cells = self.cells(name)
        values, unread = parse_numbers(cells, self.marks[cells.name])
        texts = cells[unread].drop_duplicates().head(100)
        if len(texts) and all(isinstance(text, str) and readings(text) for text in texts):
            raise InputError(
                f"{self.complaint(name, int(unread.argmax()))} leaves the decimal mark in doubt. Say which mark the "
                "file uses: data.decimal=point or comma in training, --decimal point or comma in prediction."
            )
        return values, unread

    def numbers(self, name: str) -> np.ndarray:
        values, unread = self.try_numbers(name)
        if unread.any():
            raise InputError(f"{self.complaint(name, int(unread.argmax()))} is not a number. Mend or empty the cell.")
        return values

    def texts(self, name: str) -> list[str]:
        return ["" if pd.isna(cell) else str(cell) for cell in self.cells(name)]

    def complaint(self, name: str, position: int) -> str:
        return f"{self.origin}, {self.place(position)}, column {name!r}: {str(self.cells(name).iloc[position])[:60]!r}"


class Table:
    """A table file. The names of the `wanted` columns help to find its header, delimiter and sheet."""

    def __init__(self, path: Path, wanted: Sequence[str], *, sheet: str | None = None, decimal: str | None = None):
        self.path = path
        self.gap: str | None = None  # where a row of empty cells was first passed over, with data after it
        try:
            with path.open("rb") as file:
                magic = file.read(4)
        except OSError as error:
            raise InputError(f"Cannot read the table {path}: {error.strerror}. Check the path.") from error
        if not path.is_file():
            raise InputError(f"{path} is a pipe or a device, and a table is read more than once. Save it to a file.")
        self._grid: Grid | None = None
        if magic == b"PAR1":
            with self._parquet() as parquet:
                header, self.length = parquet.schema_arrow.names, parquet.metadata.num_rows
        elif magic == b"\xd0\xcf\x11\xe0":
            raise InputError(f"{path} is an old xls workbook, or has a password. Save it as plain xlsx or CSV.")
        else:
            self._grid = sheet_grid(path, wanted, sheet) if magic == b"PK\x03\x04" else text_grid(path, wanted)
            header, self.length = list(self._grid.header), self._grid.length
            while not name_of(header[-1]) and len(header) > 1:
                header.pop()
        self.columns = _column_names(header, str(path))
        for name in wanted:
            find_column(name, self.columns, str(path))
        delimiter = self._grid and self._grid.delimiter
        self._unit = "line" if delimiter else "row"
        with closing(self._frames(max(_DECIMAL_SAMPLE_CELLS // len(self.columns), 200))) as frames:
            sample = next(frames, None)
        if sample is None:
            raise InputError(f"{path} has column names but no rows of data.")
        # Semicolons usually come with decimal commas, so there a point is not taken for granted.
        self._marks = _marks(sample, decimal, ".," if delimiter == ";" else ".")

    def chunks(self, size: int | None = None) -> Iterator[Rows]:
        for frame in self._frames(size or max(_CHUNK_CELLS // len(self.columns), 1000)):
            yield Rows(frame, str(self.path), self._unit, self._marks)

    def read(self) -> Rows:
        return Rows(pd.concat(chunk.frame for chunk in self.chunks()), str(self.path), self._unit, self._marks)

    def _frames(self, size: int) -> Any:
        return self._grid_frames(self._grid, size) if self._grid else self._parquet_frames(size)

    def _grid_frames(self, grid: Grid, size: int) -> Iterator[pd.DataFrame]:
        width = len(self.columns)
        with closing(grid.rows()) as numbered:
            body = self._body(grid, numbered)
            while chunk := list(islice(body, size)):
                rows = [row if len(row) == width else self._fitted(grid, n, row) for n, row in chunk]
                dtype = pd.StringDtype("pyarrow") if grid.delimiter else object
                columns = [pd.Series(cells, dtype=dtype) for cells in zip(*rows, strict=True)]
                frame = pd.DataFrame(dict(zip(self.columns, columns, strict=True)))
                yield frame.set_axis([n for n, _ in chunk])

    def _body(self, grid: Grid, numbered: NumberedRows) -> NumberedRows:
        empty = None
        for number, row in numbered:
            # Files that were joined end to end repeat their header.
            if number <= grid.header_at or (row == grid.header and len(row) > 1):
                continue
            if not row:
                empty = empty or f"{self._unit} {number}"
                continue
            self.gap = empty
            yield number, row

    def _fitted(self, grid: Grid, number: int, row: Sequence[Any]) -> Sequence[Any]:
        """A row at the header's width. A sheet stores no empty cells at a row's end, and may have notes beside it."""
        width = len(self.columns)
        if grid.delimiter and (len(row) < width or "".join(row[width:]).strip()):
            raise InputError(
                f"{self.path}, line {number}: expected {width} cells, as in the header on line {grid.header_at}, and "
                f"found {len(row)}: {grid.delimiter.join(row)[:60]!r}. Remove notes and incomplete rows, and put "
                f"quotes round any cell that contains {grid.delimiter!r}."
            )
        return [*row[:width], *[None] * (width - len(row))]

    def _parquet(self) -> pq.ParquetFile:
        try:
            return pq.ParquetFile(self.path, buffer_size=1 << 20, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{self.path} is a damaged Parquet file ({error}). Export it again.") from error

    def _parquet_frames(self, size: int) -> Iterator[pd.DataFrame]:
        start = 1
        with self._parquet() as parquet:
            try:
                for batch in parquet.iter_batches(size, use_threads=False):
                    frame = batch.to_pandas(ignore_metadata=True, integer_object_nulls=True)
                    yield frame.set_axis(self.columns, axis=1).set_axis(range(start, start + len(frame)))
                    start += len(frame)
            except (pa.ArrowException, OSError) as error:
                raise InputError(f"{self.path} is damaged after row {start - 1} ({error}). Export it again.") from error


def find_column(name: object, columns: Sequence[str], origin: str) -> str:
    """The column with this name; failing that, the only one that has it in another case."""
    wanted = name_of(name)
    matches = [wanted] if wanted in columns else [c for c in columns if c.casefold() == wanted.casefold()]
    if len(matches) != 1:
        shown = ", ".join(column[:40] for column in columns[:30]) + (", ..." if len(columns) > 30 else "")
        raise InputError(f"{origin} has no column {wanted!r}.{suggestion(wanted, columns)} Its columns are: {shown}")
    return matches[0]


def _column_names(header: Sequence[Any], origin: str) -> list[str]:
    names = [name_of(cell) or f"Unnamed: {position}" for position, cell in enumerate(header)]
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(
                f"{origin} has {count} columns called {name!r}. The table needs a header that names each column once."
            )
    return names


def _marks(frame: pd.DataFrame, decimal: str | None, default: str) -> dict[str, str]:
    """Each column's decimal marks: as the user says, as its first cells prove, or as the other columns' cells do."""
    if decimal not in (None, "point", "comma"):
        raise InputError(f"The decimal mark must be point or comma, not {decimal!r}.")
    if decimal:
        return dict.fromkeys(frame, "." if decimal == "point" else ",")
    sample = frame.head(max(_DECIMAL_SAMPLE_CELLS // max(frame.shape[1], 1), 200))
    proven = {
        name: decimal_marks(cell for cell in cells if isinstance(cell, str))
        for name, cells in sample.items()
        if not pd.api.types.is_numeric_dtype(cells.dtype)
    }
    elsewhere = set().union(*proven.values())
    marks = {name: "".join(sorted(proven.get(name) or elsewhere)) for name in frame}
    # With no proof at all, a comma in "1,234" is as likely to be decimal as not.
    doubtful = [name for name in proven if not marks[name] and sample[name].astype(str).str.contains(",").any()]
    return {name: mark or (".," if name in doubtful else default) for name, mark in marks.items()}
