"""What a data source gives, and what training takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from rs_lightning.data.encoders.base import Encoded, Encoder

TRAIN, VAL, TEST = 0, 1, 2


@dataclass
class Source:
    """Labelled examples before splitting. `parts` marks those that the user set aside as VAL or TEST."""

    classes: list[str]
    labels: np.ndarray
    parts: np.ndarray
    raw: Any  # a row per label, in any form that an array of indices can select from
    fit_encoder: Callable[[Any], Encoder]
    groups: np.ndarray | None = None

    def take(self, indices: np.ndarray) -> Any:
        return self.raw[indices]


@dataclass
class Split:
    inputs: Encoded
    labels: Tensor
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)


@dataclass
class Data:
    classes: list[str]
    train: Split
    val: Split
    test: Split
    encoder: Encoder
