"""Preprocessing for tables: standardised numbers, flags for missing ones, and one-hot categories."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from rs_lightning.data.encoders.base import Encoded, Encoder
from rs_lightning.data.encoders.column_reader import ColumnReader, Values
from rs_lightning.data.encoders.columns import MOST_CATEGORIES, Column, Describer, HoldsDates, Unusable, shown_name
from rs_lightning.data.encoders.dates import COUNTED_PARTS, NAMED_PARTS, describe_date
from rs_lightning.data.inputs import CHUNK_VALUES, FileOptions, Inputs, sliced
from rs_lightning.data.tables.dates import UNITS, DateReading
from rs_lightning.data.tables.frames import as_rows
from rs_lightning.data.tables.inputs import table_inputs
from rs_lightning.data.tables.layout import Layout
from rs_lightning.data.tables.rows import Rows, listed
from rs_lightning.errors import InputError

_LARGEST_BATCH = 384  # The default network is wide, and its activations should stay in the processor's cache.
_WILDEST = 1e6  # keeps a wild value in new data from overflowing the network


@dataclass
class TableEncoder(Encoder):
    """`columns` holds what `Describer` found, in the training file's order, and `layout` how that file was read."""

    kind = source = "table"

    columns: list[Column]
    layout: dict[str, Any]

    def __post_init__(self) -> None:
        _check(self.columns)
        self.names = list(dict.fromkeys(column["name"] for column in self.columns))
        self._layout, self.reader = Layout(**self.layout), ColumnReader(self.columns)
        self._numeric = [i for i, column in enumerate(self.columns) if "categories" not in column]
        self._categorical = [i for i, column in enumerate(self.columns) if "categories" in column]
        numeric = [self.columns[i] for i in self._numeric]
        self.numbers = len(numeric)  # the scaled input starts with these, and the rest is 0 or 1
        self._flagged = [i for i, column in enumerate(numeric) if column["flag_missing"]]
        scaling = [[c["median"], c["knee"] or 0, c["mean"], c["std"], *_bounds(c)] for c in numeric]
        self._scaling = torch.tensor(scaling, dtype=torch.float64).reshape(-1, 6).T[..., None].contiguous()
        self._compresses = any(column["knee"] for column in numeric)
        sizes = [len(self.columns[i]["categories"]) for i in self._categorical]
        common = [self.columns[i].get("common", size) for i, size in zip(self._categorical, sizes, strict=True)]
        rare = sum(sizes) - sum(common)
        # If a column has many categories, the scaled input ends with this many rare ones.
        self.rare = rare if any("common" in column for column in self.columns) else None
        self.width = self.numbers + len(self._flagged) + sum(sizes)
        starts = self.numbers + len(self._flagged) + np.cumsum([0, *common])[:-1]
        rare_starts = self.width - rare + np.cumsum([0, *np.subtract(sizes, common)])[:-1] - common
        places = [starts.tolist(), rare_starts.tolist(), common, sizes]
        self._one_hot = {torch.device("cpu"): torch.tensor(places, dtype=torch.int64)}

    @classmethod
    def fit(
        cls,
        rows: Rows,
        kinds: Mapping[str, str | None],
        *,
        compress: bool = True,
        max_categories: int = MOST_CATEGORIES,
        day_first: bool | None = None,
    ) -> Self:
        """`kinds` names the columns to use, each as "dates" or as a kind that `Describer.columns` takes."""
        describer = Describer(rows, compress, max_categories)
        columns, left_out = [], {}
        for name, kind in kinds.items():
            try:
                columns += (
                    describe_date(describer, name, day_first) if kind == "dates" else describer.columns(name, kind)
                )
            except Unusable as reason:
                left_out[name] = reason
        pa.default_memory_pool().release_unused()  # Arrow keeps what whole columns needed, and the peak is to come.
        told = [f"{name!r} {reason}" for name, reason in left_out.items()]
        reasons = "; ".join(told[:10]) + (f"; and {len(told) - 10} more" if len(told) > 10 else "")
        dates = [name for name, reason in left_out.items() if isinstance(reason, HoldsDates)]
        prefix, example = rows.prefix, listed(dates if rows.prefix else [repr(name) for name in dates], 1)
        remedy = f" To use a date's month, weekday and the like, set {prefix}dates=[{example}]." * bool(dates)
        if not columns:
            raise InputError(
                f"{rows.origin} has no column to learn from. {reasons}.{remedy} For free text, use rs-train data=text."
            )
        if left_out:
            warnings.warn(
                f"Left out of {rows.origin}: {reasons}.{remedy} To keep a column, list it in {prefix}numeric or "
                f"{prefix}categorical; to confirm, list it in {prefix}ignore.",
                stacklevel=2,
            )
        numeric = [column["name"] for column in columns if "categories" not in column and "part" not in column]
        return cls(columns, asdict(rows.remembered(numeric)))

    def encode(self, raw: Any) -> Tensor:
        if isinstance(raw, Values):
            return self.standardize(torch.from_numpy(raw.values)).contiguous()
        rows, size = as_rows(raw, self.names, self._layout), self._chunk_size()
        encoded = torch.empty(len(rows), len(self.columns) + len(self._flagged), dtype=torch.float32)
        for start in range(0, len(rows), size):
            values = self.reader.read(rows if len(rows) <= size else rows[start : start + size]).values
            encoded[start : start + size] = self.standardize(torch.from_numpy(values))
        return encoded

    def standardize(self, values: Tensor) -> Tensor:
        """From a number or a category's index per column, to standardised numbers, missing flags and the indices."""
        values, parts = values.T, []  # the reader stores each column in one piece
        if self._numeric:
            median, knee, mean, std, least, most = self._scaling
            numbers = values[self._numeric].double()
            missing = ~(numbers.abs() < math.inf)
            centred = (numbers.clamp(least, most) - median).masked_fill(missing, 0.0)
            if self._compresses:
                compressed = centred.sign() * (centred.abs() / torch.where(knee > 0, knee, 1.0) + 1).log()
                centred = torch.where(knee > 0, compressed, centred)
            parts.append(((centred - mean) / std).float().clamp(-_WILDEST, _WILDEST))
            if self._flagged:
                parts.append(missing[self._flagged].float())
        if self._categorical:
            parts.append(values[self._categorical].float())
        return torch.cat(parts).T

    def scale(self, batch: Tensor) -> Tensor:
        """One-hot columns are made a batch at a time, since they can be a hundred times the table's size."""
        if not self._categorical:
            return batch
        if batch.device not in self._one_hot:
            self._one_hot[batch.device] = self._one_hot[torch.device("cpu")].to(batch.device)
        starts, rare_starts, common, sizes = self._one_hot[batch.device]
        first = batch.shape[1] - len(self._categorical)
        codes = batch[:, first:].long()
        known = (codes >= 0) & (codes < sizes)
        scaled = torch.nn.functional.pad(batch[:, :first], (0, self.width - first))
        codes = codes * known
        return scaled.scatter_(1, torch.where(codes < common, starts, rare_starts) + codes, known.to(batch.dtype))

    def named_columns(self, encoded: Encoded) -> pd.DataFrame:
        """What `encode` gave, as standardised numbers and categories under the columns' names."""
        values = iter(np.asarray(encoded).T)
        found: dict[int, Any] = {i: next(values) for i in self._numeric}
        found |= {i: np.where(next(values), np.nan, found[i]) for i in self._numeric if self.columns[i]["flag_missing"]}
        for i in self._categorical:
            levels = [*self.columns[i]["categories"], "(Other)"]
            found[i] = pd.Categorical.from_codes(next(values).astype(int) % len(levels), levels)
        return pd.DataFrame({shown_name(column): found[i] for i, column in enumerate(self.columns)})

    def accepts(self, raw: Any) -> bool:
        return isinstance(raw, Rows)

    def read_values(self, x: Any) -> Inputs:
        return sliced(as_rows(x, self.names, self._layout), self._chunk_size())

    def read_file(self, path: Path, options: FileOptions) -> Inputs:
        return table_inputs(path, self.names, options, trained=self._layout)

    def batches(self, encoded: Encoded, indices: Tensor, size: int) -> tuple[Tensor, ...]:
        return indices.split(min(size, _LARGEST_BATCH))

    def export_examples(self, count: int, stream: torch.Generator) -> Tensor:
        noise = torch.randn(len(self.columns), count, generator=stream)
        columns = [
            values.round() if "categories" in column else column["median"] + values * (column["knee"] or column["std"])
            for column, values in zip(self.columns, noise, strict=True)
        ]
        return torch.stack(columns, dim=1)

    def from_export(self, inputs: Tensor) -> Tensor:
        return self.scale(self.standardize(inputs))

    def summary(self) -> str:
        kinds: dict[str, dict[str, None]] = {"numeric": {}, "categorical": {}, "of dates": {}}
        notes = {name: "decimal comma" for name, mark in self._layout.marks.items() if mark == ","}
        for c in self.columns:
            if "flags" in c:
                notes[c["name"]] = f"a flag for each of {listed(c['categories'], 5)}"
                continue
            kinds["of dates" if "part" in c else "categorical" if "categories" in c else "numeric"][c["name"]] = None
            if "part" in c and (reading := str(DateReading(**c["reading"]))):
                notes[c["name"]] = reading
            if not c.get("complete", True):
                notes[c["name"]] = f"only the {len(c['categories']):,} commonest categories are told apart"
        parts = [f"{len(names)} {kind} ({listed(names, 12)})" for kind, names in kinds.items() if names]
        for note in dict.fromkeys(notes.values()):
            parts.append(f"{listed([name for name in notes if notes[name] == note], 12)}: {note}")
        return "Columns: " + "; ".join(parts)

    @classmethod
    def restored(cls, state: Any, input_shape: list[int] | None) -> Self:
        encoder = cls(**state)
        if input_shape != [encoder.width]:
            raise TypeError("the columns do not match the network's inputs")
        return encoder

    def _chunk_size(self) -> int:
        return max(CHUNK_VALUES // len(self.columns), 1000)


def _bounds(column: Column) -> tuple[float, float]:
    """A date after training counts as training's last, since a network extrapolates a trend without limit."""
    return (column["low"], column["high"]) if "part" in column else (-math.inf, math.inf)


def _check(columns: list[Column]) -> None:
    """The state may come from an edited file."""
    for column in columns:
        if "categories" in column:
            known = column["categories"]
            fits = isinstance(known, list) and known and all(isinstance(category, str) for category in known)
            fits = fits and len(set(known)) == len(known) and bool({"part", "complete", "flags"} & column.keys())
            fits = fits and column.get("common", 0) in range(len(known) + 1)
        else:
            numbers = [column["median"], column["mean"], column["std"], column["knee"] or 0, column["size"]]
            fits = all(map(math.isfinite, [*numbers, column["low"], column["high"]])) and column["std"] > 0
        if "part" in column:
            fits = (
                fits
                and DateReading(**column.get("reading", ())).unit in UNITS
                and "first_year" in column
                and column["part"] in (NAMED_PARTS if "categories" in column else COUNTED_PARTS)
            )
        if not (fits and isinstance(column["name"], str) and 0 <= column.get("gaps", 0) <= 1):
            raise TypeError(f"the column {column['name']!r} is described wrongly")
    if not columns:
        raise TypeError("there are no columns")
