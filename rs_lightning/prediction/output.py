"""The predictions file, written a chunk at a time."""

import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from torch import Tensor

from rs_lightning.data.inputs import Inputs
from rs_lightning.errors import InputError
from rs_lightning.files import replacing, spreadsheet_text
from rs_lightning.prediction.inference import Inference
from rs_lightning.shift.verdict import ShiftEstimate
from rs_lightning.terminal import progress

Chunks = Iterable[tuple[dict[str, list[str]], Tensor]]


def logit_chunks(inference: Inference, inputs: Inputs) -> Chunks:
    """Each chunk's extra columns and backbone logits."""
    with progress("Predicting", inputs.length) as advance:
        for chunk in inputs.chunks:
            logits = inference.logits(chunk.raw)
            if logits.ndim != 2:
                raise InputError("This model gives several predictions per input, which fit no table. Use Predictor.")
            yield chunk.columns, logits
            advance(len(logits))


@contextmanager
def estimated(inference: Inference, chunks: Chunks, folder: Path) -> Iterator[tuple[ShiftEstimate, Chunks]]:
    """The mix needs all the rows before any can be decided, so their logits wait on disk, and are given again."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as file:
        names: list[list[str]] = []

        def keeping() -> Iterator[Tensor]:
            for columns, logits in chunks:
                names.append(list(columns))
                for values in (*(np.array(texts) for texts in columns.values()), logits.numpy()):
                    np.save(file, values)
                yield logits

        estimate = inference.estimate(keeping())
        file.seek(0)
        yield estimate, (({key: np.load(file).tolist() for key in keys}, torch.tensor(np.load(file))) for keys in names)


def write_predictions(path: Path, chunks: Chunks, rule: Callable[[Tensor], Tensor], classes: Sequence[str]) -> int:
    """Parquet, TSV or CSV by the path's suffix. Returns the number of rows."""
    delimiter = {".parquet": None, ".tsv": "\t"}.get(path.suffix.lower(), ",")

    def cells(texts: Iterable[str]) -> list[str]:
        return list(texts) if delimiter is None else [_cell(text) for text in texts]

    class_cells = pa.array(cells(classes))
    count = 0
    with replacing(path) as scratch, scratch.open("wb") as file, ExitStack() as closing:
        for columns, logits in chunks:
            decided = rule(logits)
            names = [*columns, "prediction", *(f"p_{name}" for name in classes)]
            arrays = [pa.array(cells(texts), pa.string()) for texts in columns.values()]
            arrays.append(class_cells.take(decided.argmax(1).numpy()))
            arrays += [pa.array(column) for column in decided.softmax(1).T.contiguous().numpy()]
            if not count and len(set(names)) < len(names):
                raise InputError(f"--keep names a column that the output has already: {', '.join(columns)}. Rename it.")
            if delimiter is None:
                table = pa.table(arrays, names)
                if not count:
                    parquet = closing.enter_context(pq.ParquetWriter(file, table.schema))
                parquet.write_table(table)
            else:
                if not count:
                    file.write(f"{delimiter.join(cells(names))}\n".encode())
                _write_lines(file, arrays, delimiter)
            count += len(logits)
    return count


def _cell(text: str) -> str:
    text = spreadsheet_text(text)
    return '"' + text.replace('"', '""') + '"' if re.search('[",;\t\r\n]', text) else text


def _write_lines(file: IO[bytes], arrays: list[Any], delimiter: str) -> None:
    # Arrow formats numbers ten times as fast as pandas, but its CSV writer quotes all text, the class -1 included.
    lines = pc.binary_join_element_wise(*(array.cast(pa.string()) for array in arrays), delimiter)
    file.write(("\n".join(lines.to_pylist()) + "\n").encode())
