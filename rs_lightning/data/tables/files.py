"""Table files of every format, read whole or in chunks.

No reader guesses a column's type: cells stay as stored until the caller asks for numbers, categories or text. A chunk
therefore means what the whole file would.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from rs_lightning.data.tables.cells import Cells, readings
from rs_lightning.data.tables.delimited import Delimited
from rs_lightning.data.tables.grids import Grid
from rs_lightning.data.tables.layout import Layout
from rs_lightning.data.tables.marks import Marks, sample_size
from rs_lightning.data.tables.rows import Rows, column_name, find_column, joined, match_column, refuse_repeated
from rs_lightning.data.tables.sheets import Sheet
from rs_lightning.data.tables.typed import Columnar, JsonLines
from rs_lightning.errors import InputError

_MOST_COLUMNS = 100_000
_CHUNK_CELLS = 1_000_000
_CHUNK_ROWS = 50_000


class Table:
    """A table file. The names of the `wanted` columns help to find its header, delimiter and sheet.

    Columns to `ignore` are read only if asked for. What the settings and the file leave open is read as `trained` says.
    """

    def __init__(
        self,
        path: Path,
        wanted: Sequence[str],
        *,
        sheet: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        header: bool | None = None,
        ignore: Sequence[str] = (),
        trained: Layout | None = None,
    ) -> None:
        trained = trained or Layout()
        header = header if trained.header else False
        self.path, self._grid = path, _open(path, wanted, header, sheet, encoding, trained)
        grid, origin = self._grid, str(path)
        self.length = grid.length
        if len(grid.header) > _MOST_COLUMNS:
            raise InputError(f"{path} has over {_MOST_COLUMNS:,} columns. Give each example a row, or use data=arrays.")
        if header is False and not trained.names:
            names = [str(number + 1) for number in range(len(grid.header))]
        else:
            names = [column_name(cell, position) for position, cell in grid.header.items()]
            if header is False and not (grid.named and set(names) <= set(trained.names)):
                names = trained.by_position(len(names), [], origin)
        self._positions = dict(zip(names, grid.header, strict=True))
        try:
            self.wanted = [find_column(name, self._positions, origin) for name in wanted]
        except InputError as error:
            if grid.named or header is False or not any(readings(name) for name in [*names, *wanted]):
                raise
            raise InputError(f"{error}. A file with no header needs data.header=false in training.") from None
        refuse_repeated(self.wanted, names, origin)
        ignored = {match_column(name, self._positions) for name in [*ignore, *trained.ignored]} - set(self.wanted)
        self.columns = [name for name in self._positions if name not in ignored]
        self._layout = Layout(
            names,
            ignored=[name for name in self._positions if name in ignored],
            header=header is not False,
            encoding=encoding,
            sheet=sheet,
            delimiter=None if decimal else grid.delimiter,
        )
        self._marks = Marks(self._gathered(self.columns, sample_size(len(names)))[1], decimal, grid.delimiter, trained)

    @property
    def gaps(self) -> Sequence[int]:
        """The numbers of the rows of empty cells that have been passed over."""
        return self._grid.gaps

    def chunks(self, size: int | None = None, names: Sequence[str] = ()) -> Iterator[Rows]:
        """These columns, or else all, `size` rows at a time or fewer."""
        size, names = size or self._chunk_size(), list(dict.fromkeys(names or self.columns))
        for places, cells in self._grid.blocks([self._positions[name] for name in names], size):
            rows = self._rows(places, dict(zip(names, cells, strict=True)))
            step = math.ceil(len(rows) / math.ceil(len(rows) / size))
            yield from (rows[start : start + step] for start in range(0, len(rows), step))

    def read(self, columns: Sequence[str] | None = None) -> Rows:
        """By default, all that are not ignored. One whose name is repeated is an error once it is asked for."""
        names = self._layout.names
        repeated = set() if len(names) == len(self._positions) else {name for name in names if names.count(name) > 1}
        return self._rows(*self._gathered([name for name in columns or self.columns if name not in repeated]))

    def _rows(self, places: np.ndarray, columns: dict[str, Cells]) -> Rows:
        return Rows(columns, places, str(self.path), self._grid.unit, self._marks, self._layout)

    def _chunk_size(self) -> int:
        return min(max(_CHUNK_CELLS // len(self._positions), 1000), _CHUNK_ROWS)

    def _gathered(self, names: list[str], enough: int | None = None) -> tuple[np.ndarray, dict[str, Cells]]:
        places, columns = [], []
        with closing(
            self._grid.blocks([self._positions[name] for name in names], enough or self._chunk_size())
        ) as blocks:
            for numbers, cells in blocks:
                places.append(numbers)
                columns.append(cells)
                if enough and sum(map(len, places)) >= enough:
                    break
        if not places:
            raise InputError(f"{self.path} has column names but no rows of data.")
        return np.concatenate(places), dict(zip(names, map(joined, zip(*columns, strict=True)), strict=True))


def _open(
    path: Path, wanted: Sequence[str], header: bool | None, sheet: str | None, encoding: str | None, trained: Layout
) -> Grid:
    if path.is_dir():
        return Columnar(path, "Parquet")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a pipe or a device, and a table is read more than once. Save it to a file.")
    try:
        with path.open("rb") as file:
            magic = file.read(6)
    except OSError as error:
        raise InputError(f"Cannot read the table {path}: {error.strerror}. Check the path.") from error
    if magic.startswith((b"PAR1", b"ARROW1")):
        return Columnar(path, "Feather" if magic == b"ARROW1" else "Parquet")
    if magic.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old xls workbook, or has a password. Save it as plain xlsx or CSV.")
    if magic.startswith(b"PK\x03\x04"):
        return Sheet(path, wanted, header, sheet, trained.sheet)
    if {".jsonl", ".ndjson", ".json"} & {suffix.lower() for suffix in path.suffixes[-2:]}:
        return JsonLines(path, encoding, trained.encoding)
    return Delimited(path, wanted, header, encoding, trained.encoding)
