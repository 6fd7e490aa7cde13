"""Preprocessing for text: a pretrained model's own tokenizer."""

import unicodedata
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rs_lightning.data.encoders.base import Encoded, Encoder
from rs_lightning.data.inputs import SLOW_CHUNK, FileOptions, Inputs, sliced
from rs_lightning.data.tables.frames import as_rows, is_table
from rs_lightning.data.tables.inputs import table_inputs
from rs_lightning.data.tables.layout import Layout
from rs_lightning.data.tables.rows import Rows
from rs_lightning.errors import InputError, require

PADDING = -1
_LARGEST_BATCH = 32
_MOST_TOKENS = 1 << 17


@dataclass
class Texts:
    """The texts of one table column."""

    column: str
    texts: np.ndarray
    layout: dict[str, Any] | None = None

    def __getitem__(self, indices: np.ndarray) -> "Texts":
        return replace(self, texts=self.texts[indices])


@dataclass
class TextEncoder(Encoder):
    """Token ids, cut to `max_length` and filled up with PADDING. `tokenizer` is the tokenizers library's JSON."""

    kind = source = "text"
    export_axes = {0: "batch", 1: "tokens"}

    column: str
    max_length: int
    tokenizer: str
    prefix: str  # what the model expects before every text
    layout: dict[str, Any] | None  # of the training table

    def __post_init__(self) -> None:
        if not 0 < self.max_length <= _MOST_TOKENS:
            raise InputError(f"A text may have 1 to {_MOST_TOKENS:,} tokens. Set backbone.max_length within that.")
        self._layout = Layout(**self.layout or {})

    @cached_property
    def _tokenizer(self) -> Any:
        tokenizer = require("tokenizers", "transformers").Tokenizer.from_str(self.tokenizer)
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.max_length)
        return tokenizer

    def encode(self, raw: Any) -> Tensor:
        if is_table(raw):
            raw = as_rows(raw, [self.column], self._layout)
        texts = raw.texts(self.column) if isinstance(raw, Rows) else raw.texts if isinstance(raw, Texts) else raw
        if not all(isinstance(text, str) for text in texts):
            raise InputError(f"The model takes a list of strings, or a table with the column {self.column!r}.")
        ids = np.full((len(texts), self.max_length), PADDING, dtype=np.int32)
        for start in range(0, len(texts), 1024):
            batch = [self.prefix + _as_typed(text) for text in texts[start : start + 1024]]
            for row, tokens in enumerate(self._tokenizer.encode_batch(batch), start):
                ids[row, : len(tokens)] = tokens.ids
        return torch.from_numpy(ids)

    def scale(self, batch: Tensor) -> Tensor:
        return batch.long()

    def accepts(self, raw: Any) -> bool:
        return isinstance(raw, Texts)

    def is_path(self, x: Any) -> bool:
        """A string is a text."""
        return isinstance(x, PathLike)

    def read_values(self, x: Any) -> Inputs:
        if is_table(x):
            return sliced(as_rows(x, [self.column], self._layout), SLOW_CHUNK)
        texts = [x] if isinstance(x, str) else x.to_pylist() if hasattr(x, "to_pylist") else x
        return sliced(["" if pd.isna(text) is True else text for text in texts], SLOW_CHUNK)

    def read_file(self, path: Path, options: FileOptions) -> Inputs:
        return table_inputs(path, [self.column], options, SLOW_CHUNK, self._layout)

    def batches(self, encoded: Encoded, indices: Tensor, size: int) -> tuple[Tensor, ...]:
        """Texts of like length share a batch, which saves most of the padding."""
        lengths = (encoded[indices] != PADDING).sum(1)
        return indices[lengths.argsort(stable=True)].split(min(size, _LARGEST_BATCH))

    def export_examples(self, count: int, stream: torch.Generator) -> Tensor:
        ids = torch.randint(5, (count, min(3 + count, self.max_length)), generator=stream)
        ids[0, -1] = PADDING
        return ids

    @classmethod
    def restored(cls, state: Any, input_shape: list[int] | None) -> Self:
        encoder = cls(**state)
        encoder.encode([""])  # A damaged tokenizer should fail on loading.
        return encoder


def _as_typed(text: str) -> str:
    """Without what depends on the program that saved it, which some tokenizers would tell apart."""
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\xa0", " ").strip()
