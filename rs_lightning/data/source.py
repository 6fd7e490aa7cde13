"""What a data source gives, and what training takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from torch import Tensor

TRAIN, VAL, TEST = 0, 1, 2


class Rows(Protocol):
    """Encoded inputs: a tensor, or something that reads a batch of them when it is indexed."""

    def __len__(self) -> int: ...
    def __getitem__(self, indices: Tensor, /) -> Tensor: ...


class Encoder(Protocol):
    """Preprocessing, fitted on the training split."""

    def encode(self, raw: Any) -> Rows:
        """Raw inputs in the compact form in which they are stored and augmented."""

    def scale(self, batch: Tensor) -> Tensor:
        """A stored batch as the backbone's input, on the batch's device."""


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
    rows: Rows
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
