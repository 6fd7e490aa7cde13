"""New data that is a table: a file, or whatever holds one in memory."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from rs_lightning.data.array_files import ARRAY_SUFFIXES
from rs_lightning.data.image_files import SUFFIXES
from rs_lightning.data.inputs import Chunk, FileOptions, Inputs
from rs_lightning.data.tables.files import Rows, Table
from rs_lightning.errors import InputError


def table_inputs(path: Path, names: Sequence[str], options: FileOptions, size: int | None = None) -> Inputs:
    if path.is_dir() or path.suffix.lower() in (*ARRAY_SUFFIXES, *SUFFIXES):
        raise InputError(f"This model takes a table, and {path} is none. Give a CSV, TSV, xlsx or Parquet file.")
    table = Table(path, [*names, *options.keep], sheet=options.sheet, decimal=options.decimal)
    return Inputs(_chunks(table, size, options.keep), table.length)


def _chunks(table: Table, size: int | None, keep: Sequence[str]) -> Iterator[Chunk]:
    for rows in table.chunks(size):
        yield Chunk(rows, {str(rows.cells(name).name): rows.texts(name) for name in keep})
    if table.gap:
        warnings.warn(
            f"{table.path}, {table.gap}: a row of empty cells gets no prediction, so later rows move up in the output.",
            stacklevel=2,
        )


def as_rows(raw: Any, names: list[str]) -> Rows:
    """A DataFrame, a dict of columns or a list of dicts, by name; or an array with the `names` in order."""
    if isinstance(raw, Rows):
        return raw
    if isinstance(raw, pd.Series):
        raw = raw.to_dict()
    if isinstance(raw, Mapping) and all(np.ndim(value) == 0 for value in raw.values()):
        raw = [raw]
    if isinstance(raw, Mapping) or (isinstance(raw, list) and raw and isinstance(raw[0], Mapping)):
        raw = pd.DataFrame(raw)
    if not isinstance(raw, pd.DataFrame):
        values = raw.numpy(force=True) if isinstance(raw, Tensor) else raw
        values = values if isinstance(values, np.ndarray) else np.array(values, dtype=object)
        if values.ndim != 2 or values.shape[1] != len(names):
            raise InputError(
                f"The model takes a table with the {len(names)} columns {', '.join(names[:30])}. Pass a DataFrame, or "
                f"an array with those columns in that order. Got {type(raw).__name__} of shape {values.shape}."
            )
        raw = pd.DataFrame(values, columns=names)
    return Rows.of(raw, "The input")
