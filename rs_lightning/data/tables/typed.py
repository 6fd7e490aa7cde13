"""The formats that name their columns and keep their types: Parquet, Feather and JSON Lines."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds

from rs_lightning.data.tables.cells import from_arrow
from rs_lightning.data.tables.decoding import open_text, survey
from rs_lightning.data.tables.grids import Blocks, Grid
from rs_lightning.errors import InputError
from rs_lightning.terminal import printable


class Columnar(Grid):
    """A Feather or Parquet file, or a folder of Parquet parts in the order of their names."""

    named = True

    def __init__(self, path: Path, kind: str) -> None:
        self.path, self._kind = path, kind
        streaming = ds.ParquetFragmentScanOptions(use_buffered_stream=True, buffer_size=1 << 20, pre_buffer=False)
        form = ds.ParquetFileFormat(default_fragment_scan_options=streaming) if kind == "Parquet" else "feather"
        with self._refusing_damage():
            parts = ds.dataset(path, format=form, partitioning="hive" if path.is_dir() else None)
            if not parts.files:
                raise InputError(f"{path} is a folder with no Parquet files. Give a table's file.")
            # The first part alone would decide the columns and their types.
            schemas = [parts.schema, *(part.physical_schema for part in parts.get_fragments())]
            self._parts = parts.replace_schema(pa.unify_schemas(schemas, promote_options="permissive"))
            self.length = self._parts.count_rows()
        self.header = dict(enumerate(self._parts.schema.names))

    def blocks(self, positions: Sequence[int], size: int) -> Blocks:
        columns, start = {str(position): ds.field(self.header[position]) for position in positions}, 1
        with self._refusing_damage():
            for batch in self._parts.to_batches(
                columns=columns, batch_size=size, batch_readahead=0, fragment_readahead=0, use_threads=False
            ):
                if len(batch):
                    yield np.arange(start, start + len(batch)), [from_arrow(cells) for cells in batch.columns]
                start += len(batch)

    @contextmanager
    def _refusing_damage(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            reason = printable(str(error).partition("\n")[0][:300])
            if self.path.is_dir():
                raise InputError(
                    f"This takes a table: a file, or a folder that holds only its Parquet parts. {self.path} is "
                    f"another kind of folder, or a part is damaged or does not fit the others ({reason})."
                ) from error
            raise InputError(f"{self.path} is a damaged {self._kind} file ({reason}). Export it again.") from error


class JsonLines(Grid):
    """An object on each line. A key that a line lacks is an empty cell."""

    named = True

    def __init__(self, path: Path, encoding: str | None, trained: str | None) -> None:
        self.path = path
        self._codec, self.length, _ = survey(path, encoding, trained)
        with open_text(path, self._codec) as file:
            if not file.read(1000).lstrip().startswith("{"):
                raise self._refusal("it starts with no object")
        self.header = dict(enumerate(dict.fromkeys(key for frame in self._frames(10_000) for key in frame)))

    def blocks(self, positions: Sequence[int], size: int) -> Blocks:
        start = 1
        for frame in self._frames(size):
            frame = frame.reindex(columns=[self.header[position] for position in positions])
            yield np.arange(start, start + len(frame)), [cells.to_numpy(object) for _, cells in frame.items()]
            start += len(frame)

    def _frames(self, size: int) -> Iterator[pd.DataFrame]:
        as_written = {"dtype": False, "convert_dates": False, "convert_axes": False, "precise_float": True}
        with open_text(self.path, self._codec) as file:
            try:
                yield from (f for f in pd.read_json(file, lines=True, chunksize=size, **as_written) if len(f))
            except (ValueError, TypeError, AttributeError) as error:
                raise self._refusal(str(error)) from error

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            f"{self.path} is not JSON Lines ({reason}). Write each row as one object, on a line of its own."
        )
