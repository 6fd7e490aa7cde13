"""The formats that name their columns and keep their types: Parquet, Feather and JSON Lines."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rs_lightning.data.tables.cells import as_objects, from_arrow
from rs_lightning.data.tables.decoding import open_text, survey
from rs_lightning.data.tables.grids import LONGEST_CELL, Blocks, Grid
from rs_lightning.display.terminal import printable
from rs_lightning.errors import InputError

# Their logs say which of the folder's files still count.
_VERSIONED = {"_delta_log": "Delta", ".hoodie": "Hudi"}
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
# An integer beyond a float's range stays text, as it is in a CSV file.
_DECODER = json.JSONDecoder(parse_int=lambda digits: int(digits) if len(digits) < 300 else digits)
_MOST_EMPTY_CELLS, _LEAST_FILLED = 10_000_000, 0.01


class Columnar(Grid):
    """A Feather or Parquet file, or a folder of Parquet parts in the order of their names' numbers."""

    named = True

    def __init__(self, path: Path, kind: str) -> None:
        import pyarrow.dataset as ds

        self.path, self._kind = path, kind
        streaming = ds.ParquetFragmentScanOptions(use_buffered_stream=True, buffer_size=1 << 20, pre_buffer=False)
        form = ds.ParquetFileFormat(default_fragment_scan_options=streaming) if kind == "Parquet" else "feather"
        if system := next((system for log, system in _VERSIONED.items() if (path / log).is_dir()), None):
            raise InputError(f"{path} is a {system} table, whose files also hold deleted rows. Export it as Parquet.")
        with self._refusing_damage():
            parts = ds.dataset(path, format=form, partitioning="hive" if path.is_dir() else None)
            if not parts.files:
                raise InputError(f"{path} is a folder with no Parquet files. Give a table's file.")
            # The first part alone would decide the columns and their types.
            schemas = [part.physical_schema for part in parts.get_fragments()]
            if path.is_dir():  # A folder's name, such as branch=01, is text.
                stored = {name for schema in schemas for name in schema.names}
                keys = pa.schema([(name, pa.string()) for name in parts.schema.names if name not in stored])
                files, named = sorted(parts.files, key=_natural), ds.partitioning(keys, flavor="hive")
                parts = ds.dataset(files, format=form, partitioning=named, partition_base_dir=str(path))
            schemas.insert(0, parts.schema)
            self._parts = parts.replace_schema(pa.unify_schemas(schemas, promote_options="permissive"))
            self.length = self._parts.count_rows()
        self.header = dict(enumerate(self._parts.schema.names))

    def blocks(self, positions: Sequence[int], size: int) -> Blocks:
        columns, start = {str(position): pc.field(self.header[position]) for position in positions}, 1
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


def _natural(name: str) -> list[Any]:
    """part.2 comes before part.10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(?<![^\W_])([0-9]+)(?![^\W_])", name))]


class JsonLines(Grid):
    """An object on each line. A key that a line lacks is an empty cell."""

    named, unit = True, "line"

    def __init__(self, path: Path, encoding: str | None, trained: str | None) -> None:
        self.path = path
        self._codec, self.length, _ = survey(path, encoding, trained)
        keys: dict[str, Any] = {}
        filled = 0
        for rows, (number, record) in enumerate(self._records(), start=1):
            keys |= record
            filled += len(record)
            if rows * len(keys) > max(_MOST_EMPTY_CELLS, filled / _LEAST_FILLED):
                raise InputError(
                    f"{path} has {len(keys):,} different keys by line {number}, so nearly all of its cells are empty. "
                    "Give every line the same keys."
                )
        self.header = dict(enumerate(keys))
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
                    record = _DECODER.decode(line)
                    if _SURROGATE.search(line):  # Half an emoji is no text, and becomes a question mark.
                        record = _DECODER.decode(
                            json.dumps(record, ensure_ascii=False).encode(errors="replace").decode()
                        )
                if not isinstance(record, dict) or (
                    record and all(isinstance(v, dict | list) for v in record.values())
                ):
                    raise InputError(
                        f"{self.path}, line {number} is not one row as a JSON object: {line[:60]!r}. Save the table as "
                        'JSON Lines, as pandas does with to_json(orient="records", lines=True).'
                    )
                if len(line) > LONGEST_CELL and any(len(str(cell)) > LONGEST_CELL for cell in record.values()):
                    raise InputError(
                        f"{self.path}, line {number}: a cell has over {LONGEST_CELL:,} characters. Shorten it."
                    )
                yield number, record
