"""Whatever holds a table in memory, as rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from torch import Tensor

from rs_lightning.data.tables.cells import Cells, as_objects, from_arrow
from rs_lightning.data.tables.layout import Layout
from rs_lightning.data.tables.marks import Marks
from rs_lightning.data.tables.rows import Rows, column_name, listed
from rs_lightning.errors import InputError

_ORIGIN = "The input"


def is_table(x: Any) -> bool:
    """Whether `x` names its columns."""
    records = isinstance(x, list | tuple) and bool(x) and isinstance(x[0], Mapping)
    frame = hasattr(x, "__arrow_c_stream__") and (hasattr(x, "columns") or hasattr(x, "schema"))
    return (
        records or frame or isinstance(x, pd.DataFrame | Mapping) or (isinstance(x, np.ndarray) and bool(x.dtype.names))
    )


def as_rows(raw: Any, names: Sequence[str] = (), trained: Layout | None = None) -> Rows:
    """A data frame of any library, a dict or a list of dicts, by name; or an array, with a model's `names` in order.

    Without `names`, an array's columns are called 1, 2 and so on.
    """
    if isinstance(raw, Rows):
        return raw
    trained = trained or Layout()
    raw = raw.to_dict() if isinstance(raw, pd.Series) else raw
    if is_table(raw):
        header, columns = _named(raw)
        # pandas numbers the columns of a file without a header from 0.
        named = trained.header or header != list(range(len(header)))
        found = [column_name(cell, position) for position, cell in enumerate(header)]
    else:
        columns, named = _unnamed(raw, names), False
        found = [str(number + 1) for number in range(len(columns))]
    if names and not named:
        found = trained.by_position(len(columns), names, _ORIGIN)
    if len(lengths := {len(cells) for cells in columns}) > 1:
        raise InputError(f"{_ORIGIN} has columns of different lengths: {sorted(lengths)}. Give each a value per row.")
    counts = Counter(found)
    by_name = {name: cells for name, cells in zip(found, columns, strict=True) if counts[name] == 1}
    places, marks = np.arange(max(lengths, default=0)), Marks(by_name, None, None, trained)
    return Rows(by_name, places, _ORIGIN, "position", marks, Layout(found, header=named), prefix="")


def _named(raw: Any) -> tuple[list[Any], list[Cells]]:
    if isinstance(raw, Mapping):
        if all(isinstance(value, str | int | float) or np.ndim(value) == 0 for value in raw.values()):
            return list(raw), list(as_objects(raw.values())[:, None])
        raw = pd.DataFrame(raw) if any(np.ndim(value) == 0 for value in raw.values()) else raw
        return list(raw), [_stored(values) for _, values in raw.items()]
    if isinstance(raw, list | tuple):
        keys = list(dict.fromkeys(key for row in raw for key in row))
        return keys, [_stored([row.get(key) for row in raw]) for key in keys]
    if isinstance(raw, np.ndarray):
        return list(raw.dtype.names or ()), [_stored(raw[name]) for name in raw.dtype.names or ()]
    if isinstance(raw, pd.DataFrame):
        return list(raw.columns), [_stored(cells) for _, cells in raw.items()]
    table = pa.table(raw)
    return table.column_names, [from_arrow(cells) for cells in table.columns]


def _unnamed(raw: Any, names: Sequence[str]) -> list[Cells]:
    values = raw.numpy(force=True) if isinstance(raw, Tensor) else raw
    values = np.asarray(values, dtype=None if hasattr(values, "__array__") else object)
    if values.ndim != 2:
        takes = f"The model takes a table with the columns {listed(names, 30)}. " if names else ""
        raise InputError(
            f"{takes}Pass a data frame, or an array with a row per example and its columns in order. "
            f"Got {type(raw).__name__} of shape {values.shape}."
        )
    return [_stored(cells) for cells in values.T]


def _stored(values: Any) -> Cells:
    """One column. Numbers stay where they are, and text and declared categories go to Arrow."""
    if isinstance(values, pd.Series) and isinstance(values.dtype, pd.CategoricalDtype):
        values = values if values.cat.categories.dtype.kind in "biuf" else values.cat.rename_categories(str)
        return pa.array(values)
    if isinstance(values, pd.Series) and hasattr(values.array, "__arrow_array__"):
        return from_arrow(pa.array(values))
    cells = np.asarray(values) if hasattr(values, "__array__") else as_objects(values)
    if cells.ndim != 1:
        return as_objects(cells)
    if cells.dtype.kind in "biuf":
        return cells.astype(cells.dtype.newbyteorder("="), copy=False)
    if cells.dtype.kind in "mM":
        return pa.array(cells)
    cells = cells.astype(object, copy=False)
    if len(cells) > 1 and pd.api.types.infer_dtype(cells) == "string":
        with suppress(UnicodeError):
            return pa.array(cells, pa.large_string(), from_pandas=True)
    return cells
