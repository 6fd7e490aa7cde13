"""A file of new data that is a table."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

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
    return Inputs(_chunks(table, size, options.keep), table.length)


def _chunks(table: Table, size: int | None, keep: Sequence[str]) -> Iterator[Chunk]:
    for rows in table.chunks(size, table.wanted):
        yield Chunk(replace(rows, new=True), {rows.find(name): rows.texts(name) for name in keep})
    if table.gap:
        warnings.warn(
            f"{table.path}, {table.gap}: a row of empty cells gets no prediction, so later rows move up in the output.",
            stacklevel=2,
        )
