"""Preprocessing for tables: standardised numbers, flags for missing ones, and one-hot categories."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rs_lightning.data.encoders.base import Encoder
from rs_lightning.data.encoders.columns import Unusable, describe_column
from rs_lightning.data.inputs import CHUNK_VALUES, FileOptions, Inputs, sliced
from rs_lightning.data.tables.cells import MISSING, parse_categories
from rs_lightning.data.tables.files import Rows
from rs_lightning.data.tables.inputs import as_rows, table_inputs
from rs_lightning.errors import InputError


@dataclass
class TableEncoder(Encoder):
    """`columns` holds what `describe_column` found, in the training file's order."""

    kind = source = "table"

    columns: list[dict[str, Any]]

    def __post_init__(self) -> None:
        self.names = [column["name"] for column in self.columns]
        self._numeric = [i for i, column in enumerate(self.columns) if "categories" not in column]
        self._categorical = [i for i, column in enumerate(self.columns) if "categories" in column]
        self.numbers = len(self._numeric)  # the scaled input starts with these, and the rest is 0 or 1
        self._warned: set[str] = set()

    @classmethod
    def fit(cls, rows: Rows, kinds: Mapping[str, str | None], *, compress: bool = True) -> Self:
        """`kinds` names the columns to use, each as "numeric", "categorical" or None for inferred."""
        columns, left_out = [], []
        for name, kind in kinds.items():
            try:
                columns.append(describe_column(rows, name, kind, compress=compress))
            except Unusable as reason:
                left_out.append(f"{name!r} {reason}")
        reasons = "; ".join(left_out[:10]) + (f"; and {len(left_out) - 10} more" if len(left_out) > 10 else "")
        if not columns:
            raise InputError(f"{rows.origin} has no column to learn from. {reasons}. For free text, use data=text.")
        if left_out:
            warnings.warn(
                f"Left out of {rows.origin}: {reasons}. To keep a column, list it in data.numeric or "
                "data.categorical; to confirm, list it in data.ignore.",
                stacklevel=2,
            )
        return cls(columns)

    def encode(self, raw: Any) -> Tensor:
        rows = as_rows(raw, self.names)
        values = [self._codes(rows, c) if "categories" in c else rows.numbers(c["name"]) for c in self.columns]
        return self.standardize(torch.from_numpy(np.stack(values, axis=1, dtype=np.float64)))

    def standardize(self, values: Tensor) -> Tensor:
        """From a number or a category's index per column, to standardised numbers, missing flags and the indices."""
        numeric = [self.columns[i] for i in self._numeric]
        parts = []
        if numeric:
            median, knee, mean, std = (
                torch.tensor([column[key] or 0.0 for column in numeric], dtype=torch.float64)
                for key in ("median", "knee", "mean", "std")
            )
            numbers = values[:, self._numeric].double()
            missing = ~numbers.isfinite()
            centred = torch.where(missing, 0.0, numbers - median)
            compressed = centred.sign() * (centred.abs() / torch.where(knee > 0, knee, 1.0) + 1).log()
            # The clamp keeps a wild value in new data from overflowing the network.
            parts.append(((torch.where(knee > 0, compressed, centred) - mean) / std).float().clamp(-1e6, 1e6))
            if flagged := [i for i, column in enumerate(numeric) if column["flag_missing"]]:
                parts.append(missing[:, flagged].float())
        if self._categorical:
            parts.append(values[:, self._categorical].float())
        return torch.cat(parts, dim=1)

    def scale(self, batch: Tensor) -> Tensor:
        """One-hot columns are made a batch at a time, since they can be a hundred times the table's size."""
        if not self._categorical:
            return batch
        first = batch.shape[1] - len(self._categorical)
        sizes = [len(self.columns[i]["categories"]) for i in self._categorical]
        hot = [batch[:, first + i, None] == torch.arange(size, device=batch.device) for i, size in enumerate(sizes)]
        return torch.cat([batch[:, :first], torch.cat(hot, dim=1).to(batch.dtype)], dim=1)

    def named_columns(self, encoded: Tensor) -> pd.DataFrame:
        """What `encode` gave, as standardised numbers and categories under the columns' names."""
        values = iter(encoded.numpy().T)
        found: dict[int, Any] = {i: next(values) for i in self._numeric}
        found |= {i: np.where(next(values), np.nan, found[i]) for i in self._numeric if self.columns[i]["flag_missing"]}
        for i in self._categorical:
            levels = [*self.columns[i]["categories"], "(Other)"]
            found[i] = pd.Categorical.from_codes(next(values).astype(int) % len(levels), levels)
        return pd.DataFrame({name: found[i] for i, name in enumerate(self.names)})

    def accepts(self, raw: Any) -> bool:
        return isinstance(raw, Rows)

    def read_values(self, x: Any) -> Inputs:
        return sliced(as_rows(x, self.names), max(CHUNK_VALUES // len(self.names), 1000))

    def read_file(self, path: Path, options: FileOptions) -> Inputs:
        return table_inputs(path, self.names, options)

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
        kinds = {"numeric": self._numeric, "categorical": self._categorical}
        return "Columns: " + "; ".join(
            f"{len(chosen)} {kind} ({', '.join(self.names[i] for i in chosen[:12])}{', ...' * (len(chosen) > 12)})"
            for kind, chosen in kinds.items()
            if chosen
        )

    def _codes(self, rows: Rows, column: dict[str, Any]) -> np.ndarray:
        """Each cell's index among the training categories, or -1, which turns on no one-hot column."""
        name, known = column["name"], column["categories"]
        # pandas reads "NA" and "None" as missing, so a way of saying so that training never saw means its usual way.
        usual = next((code for code, category in enumerate(known) if category in MISSING), -1)
        index = dict.fromkeys(MISSING, usual) | {category: code for code, category in enumerate(known)}
        which, distinct = pd.factorize(parse_categories(rows.cells(name)))
        codes = np.array([index.get(category, -1) for category in distinct], dtype=np.int64)[which]
        if column["complete"] and name not in self._warned and (codes < 0).any():
            self._warned.add(name)
            warnings.warn(
                f"{rows.complaint(name, int(codes.argmin()))} is not among the training rows' categories. "
                "Rows with such a value are judged by their other columns.",
                stacklevel=2,
            )
        return codes
