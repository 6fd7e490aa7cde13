"""What each row holds, as a number that equal rows share, and whether chance can explain that they are equal."""

import hashlib
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rs_lightning.data.encoders.base import Encoded, Encoder
from rs_lightning.data.source import TEST, TRAIN, VAL, Source

_SAMPLE_ROWS, _SAMPLE_COLUMNS = 5000, 256
_UNLIKELY = 0.01  # rows that chance would make equal to a given one
_TIMES_CHANCE = 4  # a margin, since columns are not independent
_MOSTLY, _FEWEST_COPIED = 0.75, 10  # of a class's different rows
_FEW_KINDS, _MANY_REPEATS = 30, 3  # a table that repeats so few rows so often has no more to tell apart
_COMMON_SHARE, _TIMES_USUAL = 0.02, 10  # of a row that is simply common, such as a blank record


@dataclass(frozen=True)
class Contents:
    keys: np.ndarray
    by_chance: np.ndarray  # whether an equal row need not be a copy

    def repeats_training(self, source: Source, part: int) -> bool:
        """Whether the user holds out the very training rows. Nobody does that unawares."""
        trained = (source.parts == TRAIN) & (source.labels >= 0)
        return bool(np.isin(self.keys[trained], self.keys[source.parts == part]).all() and not self.by_chance.all())


def row_keys(inputs: Encoded, encoder: Encoder) -> np.ndarray:
    """Runs store these, so they must be the same in every process and release."""
    if isinstance(inputs, Tensor):
        # Adding zero makes -0.0 and 0.0 the same bytes.
        contents = (row.tobytes() for block in inputs.split(1024) for row in block.numpy() + 0)
    else:
        contents = (encoder.content(inputs, index) for index in range(len(inputs)))
    return np.frombuffer(b"".join(hashlib.sha256(content).digest()[:8] for content in contents), "<i8").copy()


def contents_of(source: Source) -> Contents:
    """Rows are compared as a network sees them, so a row number or another spelling does not hide a copy."""
    parts = [np.flatnonzero((source.parts == part) & (source.labels >= 0)) for part in (TRAIN, VAL, TEST)]
    keys, expected = np.arange(len(source.labels)), np.zeros(len(source.labels))
    if not len(parts[TRAIN]):
        return Contents(keys, expected > 0)
    with warnings.catch_warnings(action="ignore"):  # the training split's own encoder will give them
        encoder = source.fit_encoder(source.take(parts[TRAIN]))
        encoded = [(rows, encoder.encode(source.take(rows))) for rows in parts if len(rows)]
    for rows, inputs in encoded:
        keys[rows] = row_keys(inputs, encoder)
    distinct = np.unique(keys[parts[TRAIN]], return_index=True)[1]
    if len(distinct) < min(_FEW_KINDS, len(parts[TRAIN]) / _MANY_REPEATS):
        return Contents(keys, np.ones(len(keys), dtype=bool))
    for rows, inputs in encoded:
        if isinstance(inputs, Tensor):
            expected[rows] = _expected(inputs, encoded[0][1], distinct)
    labels, unlikely = source.labels + 1, expected <= _UNLIKELY
    # Among many rows, some unlikely ones are equal too.
    repeats = np.bincount(labels, unlikely & pd.Series(keys).duplicated().to_numpy())
    explained = (repeats > 0) & (repeats <= _TIMES_CHANCE * np.bincount(labels, expected * unlikely))
    by_chance = (~unlikely | explained[labels]) & ~_oversampled(keys, labels, expected)
    return Contents(keys, by_chance | _common(keys, labels))


def _expected(rows: Tensor, training: Encoded, distinct: np.ndarray) -> np.ndarray:
    """How many of the `distinct` training rows would equal each of `rows`, if each column were drawn on its own."""
    if rows[0].numel() == 1:
        return np.ones(len(rows))
    step = -(-rows[0].numel() // _SAMPLE_COLUMNS)
    sample = training[torch.from_numpy(distinct[:: -(-len(distinct) // _SAMPLE_ROWS)])]
    expected = np.full(len(rows), float(len(distinct)))
    for values, column in zip(*(x.reshape(len(x), -1)[:, ::step].numpy().T for x in (rows, sample)), strict=True):
        ordered, left = np.sort(column), np.flatnonzero(expected > _UNLIKELY / len(rows))
        others = ordered.searchsorted(values[left], "right") - ordered.searchsorted(values[left]) - 1
        expected[left] *= others.clip(0) / len(ordered) + 1 / len(distinct)  # no value is known to be rarer
    return expected


def _oversampled(keys: np.ndarray, labels: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The rows of each class whose rows mostly recur far more often than chance has it, though one repeat might be."""
    kinds = pd.DataFrame({"key": keys, "label": labels, "expected": expected}).groupby(["label", "key"]).expected
    beyond = (kinds.size() - 1 > _TIMES_CHANCE * kinds.first() * len(keys) / kinds.ngroups).groupby("label")
    found = (beyond.mean() >= _MOSTLY) & (beyond.size() >= _FEWEST_COPIED)
    return np.isin(labels, found.index[found])


def _common(keys: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Oversampling repeats all of a class's rows, so one row that stands out from its class was not copied."""
    _, first, which, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    common = sizes > _COMMON_SHARE * len(keys)
    for index in np.flatnonzero(common):
        common[index] = sizes[index] > _TIMES_USUAL * np.median(sizes[labels[first] == labels[first[index]]])
    return common[which]
