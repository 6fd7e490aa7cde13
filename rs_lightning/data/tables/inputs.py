"""A file of new data that is a table."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from rs_lightning.data.array_files import ARRAY_SUFFIXES
from rs_lightning.data.image_files import SUFFIXES
from rs_lightning.data.inputs import Chunk, FileOptions, Inputs
from rs_lightning.data.tables.files import Table
from rs_lightning.data.tables.layout import Layout
from rs_lightning.errors import InputError


def table_inputs(
    path: Path, names: Sequence[str], options: FileOptions, size: int | None = None, trained: Layout | None = None
) -> Inputs:
    if path.suffix.lower() in (*ARRAY_SUFFIXES, *SUFFIXES):
        raise InputError(f"This model takes a table, and {path} is none. Give a CSV, TSV, xlsx or Parquet file.")
    table = Table(
        path,
        [*names, *options.keep],
        sheet=options.sheet,
        decimal=options.decimal,
        encoding=options.encoding,
        trained=trained,
    )
    blanks: list[int] = []
    return Inputs(_chunks(table, size, options.keep, blanks), table.length, blanks)


def _chunks(table: Table, size: int | None, keep: Sequence[str], blanks: list[int]) -> Iterator[Chunk]:
    """Adds to `blanks` as it goes. Empty rows after the last input are no rows."""
    count = 0
    for rows in table.chunks(size, table.wanted):
        before = np.searchsorted(rows.places, table.gaps[len(blanks) :])
        blanks += (count + before[before < len(rows)]).tolist()
        count += len(rows)
        yield Chunk(rows, {rows.find(name): rows.texts(name) for name in keep})
