"""The formats that name their columns and keep their types: Parquet, Feather and JSON Lines."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from rs_lightning.data.tables.cells import as_objects, from_arrow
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

    named, unit = True, "line"

    def __init__(self, path: Path, encoding: str | None, trained: str | None) -> None:
        self.path = path
        self._codec, self.length, _ = survey(path, encoding, trained)
        self.header = dict(enumerate(dict.fromkeys(key for _, record in self._records() for key in record)))
        if not self.header:
            raise InputError(f"{path} is empty. Export the table again.")

    def blocks(self, positions: Sequence[int], size: int) -> Blocks:
        records = self._records()
        while block := list(islice(records, size)):
            columns = [as_objects([record.get(self.header[p]) for _, record in block]) for p in positions]
            yield np.array([number for number, _ in block]), columns

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        # pandas and Arrow would guess each chunk's types, and turn text into dates and long codes into floats.
        with open_text(self.path, self._codec) as file:
            for number, line in enumerate(file, start=1):
                if not line.strip():
                    continue
                record = None
                with suppress(ValueError, RecursionError):
                    record = json.loads(line)
                if not isinstance(record, dict) or (
                    record and all(isinstance(v, dict | list) for v in record.values())
                ):
                    raise InputError(
                        f"{self.path}, line {number} is not one row as a JSON object: {line[:60]!r}. Save the table as "
                        'JSON Lines, as pandas does with to_json(orient="records", lines=True).'
                    )
                yield number, record
