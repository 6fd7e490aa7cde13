"""What a data source gives, and what training takes."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from rs_lightning.data.encoders.base import Encoded, Encoder

LEFT_OUT, TRAIN, VAL, TEST = -1, 0, 1, 2


@dataclass
class Source:
    """Labelled examples before splitting. `parts` marks those that are set aside as VAL or TEST, or LEFT_OUT."""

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
    alike: np.ndarray | None = None  # a code per row; rows that share one may part, but count together in intervals
    identifiers: Mapping[str, np.ndarray] = field(default_factory=dict)  # the codes of columns that might be units
    fit_without: Callable[[Collection[str]], Callable[[Any], Encoder]] | None = None  # `fit_encoder` less these columns
    independent: bool = False  # then no units are looked for, as in a built-in set
    notes: Sequence[str] = ()  # sentences on what was found

    def take(self, indices: np.ndarray) -> Any:
        """The rows must be of one file."""
        return self.raw[indices]

    def by_file(self, indices: np.ndarray) -> list[np.ndarray]:
        files = np.searchsorted(getattr(self.raw, "ends", []), indices, side="right")
        return [indices[files == file] for file in np.unique(files)]

    def by_class(self, selected: np.ndarray) -> list[np.ndarray]:
        """The indices of each class's rows, among those of a mask."""
        indices = np.flatnonzero(selected)
        labels = self.labels[indices]
        ends = np.bincount(labels, minlength=len(self.classes)).cumsum()
        return np.split(indices[np.argsort(labels, kind="stable")], ends[:-1])


@dataclass
class Split:
    inputs: Encoded
    labels: Tensor
    groups: np.ndarray | None = None
    units: np.ndarray | None = None
    positions: np.ndarray | None = None  # among its file's data rows
    held_by: Tensor | None = None  # the member of an ensemble that holds each row out
    rows: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=np.int64))  # each one's index in the source
    weights: Tensor | None = None  # in the loss. Each class's average 1.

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
