"""Preprocessing for text: a pretrained model's own tokenizer."""

import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rs_lightning.data.tables import Rows
from rs_lightning.errors import InputError
from rs_lightning.extras import require

PADDING = -1


@dataclass
class Texts:
    """The texts of one table column."""

    column: str
    texts: np.ndarray

    def __getitem__(self, indices: np.ndarray) -> "Texts":
        return Texts(self.column, self.texts[indices])


@dataclass
class TextEncoder:
    """Token ids, cut to `max_length` and filled up with PADDING. `tokenizer` is the tokenizers library's JSON."""

    column: str
    max_length: int
    tokenizer: str

    @property
    def names(self) -> list[str]:
        return [self.column]

    @cached_property
    def _tokenizer(self) -> Any:
        tokenizer = require("tokenizers", "transformers").Tokenizer.from_str(self.tokenizer)
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.max_length)
        return tokenizer

    def encode(self, raw: Any) -> Tensor:
        if isinstance(raw, pd.DataFrame):
            raw = Rows.of(raw, "The input")
        texts = raw.texts(self.column) if isinstance(raw, Rows) else raw.texts if isinstance(raw, Texts) else raw
        if not all(isinstance(text, str) for text in texts):
            raise InputError(f"The model takes a list of strings, or a table with the column {self.column!r}.")
        ids = np.full((len(texts), self.max_length), PADDING, dtype=np.int32)
        for start in range(0, len(texts), 1024):
            batch = [_as_typed(text) for text in texts[start : start + 1024]]
            for row, tokens in enumerate(self._tokenizer.encode_batch(batch), start):
                ids[row, : len(tokens)] = tokens.ids
        return torch.from_numpy(ids)

    def scale(self, batch: Tensor) -> Tensor:
        return batch.long()


def _as_typed(text: str) -> str:
    """Without what depends on the program that saved it, which some tokenizers would tell apart."""
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\xa0", " ").strip()
