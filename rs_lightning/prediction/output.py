"""The predictions file, written a chunk at a time."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from rs_lightning.errors import InputError
from rs_lightning.stored.files import clearing_leftovers, replacing, spreadsheet_text

_MAY_NEED_QUOTING = r'^[^\pL\pN]|[",;\t\r\n]'
# Each chunk's leading columns, its logits under the prior, and its rows' classes.
Decided = Iterable[tuple[Mapping[str, Sequence[str] | np.ndarray], Tensor, Tensor]]


def write_predictions(
    path: Path,
    chunks: Decided,
    classes: Sequence[str],
    likeliest: int | None = None,
    blanks: Callable[[], Sequence[int]] = list,
) -> int:
    """Parquet, TSV or CSV by the path's suffix. Returns the number of rows.

    With `likeliest`, that many pairs of columns `top1`, `top1_p` and so on stand in for a `p_` column per class.
    `blanks` gives the rows so far that an empty one goes before.
    """
    delimiter = {".parquet": None, ".tsv": "\t"}.get(path.suffix.lower(), ",")

    def cells(values: Sequence[str] | np.ndarray) -> pa.Array:
        if isinstance(values, np.ndarray) and values.dtype.kind in "iuf":
            return pa.array(values)
        texts = pa.array(values, pa.string())
        if delimiter is None or not pc.any(pc.match_substring_regex(texts, _MAY_NEED_QUOTING)).as_py():
            return texts
        return pa.array([_cell(text) for text in values], pa.string())

    class_cells = cells(classes)
    count, started = 0, False
    with clearing_leftovers(path), replacing(path) as scratch, scratch.open("wb") as file, ExitStack() as closing:
        for columns, logits, predicted in chunks:
            own = {"prediction": class_cells.take(predicted.numpy())}
            own |= _probabilities(logits.softmax(1), classes, class_cells, likeliest)
            if clash := own.keys() & columns.keys():
                raise InputError(f"--keep names a column that the output has already: {min(clash)!r}. Rename it.")
            arrays = {name: cells(values) for name, values in columns.items()} | own
            gaps = blanks()
            if gaps := gaps[bisect_left(gaps, count) : bisect_left(gaps, count + len(logits))]:
                order = np.insert(np.arange(len(logits)), np.subtract(gaps, count), -1)
                arrays = {name: array.take(pa.array(order, mask=order < 0)) for name, array in arrays.items()}
            if delimiter is None:
                table = pa.table(arrays)
                if not started:
                    from pyarrow.parquet import ParquetWriter

                    parquet = closing.enter_context(ParquetWriter(file, table.schema))
                parquet.write_table(table)
            else:
                if not started:
                    file.write(f"{delimiter.join(map(_cell, arrays))}\n".encode())
                _write_lines(file, arrays.values(), delimiter)
            count, started = count + len(logits), True
    return count


def _probabilities(values: Tensor, classes: Sequence[str], cells: pa.Array, likeliest: int | None) -> dict[str, Any]:
    if likeliest is None:
        return {f"p_{name}": pa.array(row) for name, row in zip(classes, values.T.contiguous().numpy(), strict=True)}
    columns: dict[str, Any] = {}
    for rank, (chances, codes) in enumerate(zip(*(part.T.numpy() for part in values.topk(likeliest)), strict=True), 1):
        columns |= {f"top{rank}": cells.take(codes), f"top{rank}_p": pa.array(chances)}
    return columns


def _cell(text: str) -> str:
    text = spreadsheet_text(text)
    return '"' + text.replace('"', '""') + '"' if re.search('[",;\t\r\n]', text) else text


def _write_lines(file: IO[bytes], arrays: Iterable[pa.Array], delimiter: str) -> None:
    # Arrow formats numbers ten times as fast as pandas, but its CSV writer quotes all text, the class -1 included.
    texts = [array.cast(pa.large_string()) for array in arrays]
    nothing, between, end = (pa.scalar(text, pa.large_string()) for text in ("", delimiter, "\n"))
    lines = pc.binary_join_element_wise(*texts, between, null_handling="replace")
    lines = pc.binary_join_element_wise(lines, nothing, end)
    file.write(pc.binary_join(pa.LargeListArray.from_arrays([0, len(lines)], lines), nothing)[0].as_buffer())
