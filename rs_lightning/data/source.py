"""What a data source gives, and what training takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from rs_lightning.data.encoders.base import Encoded, Encoder

LEFT_OUT, TRAIN, VAL, TEST = -1, 0, 1, 2


@dataclass
class Source:
    """Labelled examples before splitting. `parts` marks those that the user set aside as VAL or TEST."""

    classes: list[str]
    labels: np.ndarray
    parts: np.ndarray
    raw: Any  # a row per label, in any form that an array of indices can select from
    fit_encoder: Callable[[Any], Encoder]
    groups: np.ndarray | None = None  # a code per row, or NO_GROUP; rows that share one share a class mix
    units: np.ndarray | None = None  # a code per row; rows that share one stay in one split
    times: np.ndarray | None = None  # a number per row, which orders the splits
    positions: np.ndarray | None = None  # each row's place among its file's data rows, if that is not its index
    weights: np.ndarray | None = None  # how many times each row counts in training
    columns: pd.DataFrame | None = None  # of the first file's rows: those that might name a customer or patient

    def take(self, indices: np.ndarray) -> Any:
        return self.raw[indices]


@dataclass
class Split:
    inputs: Encoded
    labels: Tensor
    groups: np.ndarray | None = None
    units: np.ndarray | None = None
    times: np.ndarray | None = None
    positions: np.ndarray | None = None  # among its file's data rows
    held_by: Tensor | None = None  # the member of an ensemble that holds each row out

    def __len__(self) -> int:
        return len(self.labels)


@dataclass
class Data:
    classes: list[str]
    train: Split
    val: Split
    test: Split
    encoder: Encoder
    jitter: Callable[[Tensor], Tensor] | None = None  # adds noise to a stored batch, in training


def positions_within(parts: np.ndarray) -> np.ndarray:
    """Each row's place in its own part, where the parts lie end to end in order."""
    return np.arange(len(parts)) - parts.searchsorted(parts)
