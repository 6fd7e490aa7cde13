"""Batches for a head that looks at groups. A rank gets all of a group's rows in a batch, or none."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rs_lightning.data.batches import Batches
from rs_lightning.data.groups import on_their_own
from rs_lightning.numerics.tensors import sent

_GROUPS_IN_A_BATCH = 8


class Grouped(NamedTuple):
    """A batch's inputs with their groups. The backbone takes `size` rows at a time, however large a group is."""

    inputs: tuple[Tensor, ...]
    groups: Tensor
    size: int


@dataclass
class GroupBatches(Batches):
    """A "shuffled" batch has random pieces of several groups. An "ordered" one has whole groups, which lie together."""

    def __post_init__(self) -> None:
        assert self.split.groups is not None
        self._together = on_their_own(self.split.groups)
        self._groups = torch.from_numpy(self.split.groups)
        super().__post_init__()
        self._groups = self._groups.to(self._labels.device)

    def _global(self, epoch: int) -> list[np.ndarray]:
        if self.order == "ordered":
            starts = np.flatnonzero(np.diff(self._together, prepend=-1))
            first_in_batch = np.diff(starts // self.size, prepend=0) > 0
            return np.split(np.arange(len(self.split)), starts[first_in_batch])
        stream = np.random.default_rng([self.seed, epoch])
        rows = stream.permutation(len(self.split))
        _, index, sizes = np.unique(self._together[rows], return_inverse=True, return_counts=True)
        rows, index = rows[order := np.argsort(index, kind="stable")], index[order]
        # Each group is cut into pieces of about equal size, and the pieces are dealt to the batches.
        counts = -(-sizes // max(self.size // _GROUPS_IN_A_BATCH, 2))
        pieces = (counts.cumsum() - counts)[index] + np.arange(len(rows)) % counts[index]
        batches = min(math.ceil(len(rows) / self.size), counts.sum())
        places = (stream.permutation(counts.sum()) % batches)[pieces]
        return np.split(rows[np.argsort(places, kind="stable")], np.bincount(places).cumsum()[:-1])

    def _own(self, batch: np.ndarray) -> np.ndarray:
        index = np.unique(self._together[batch], return_inverse=True)[1]
        return batch[index % self.world_size == self.rank]

    def _parts(self, inputs: tuple[Tensor, ...], rows: Tensor) -> tuple[Any, ...]:
        return (Grouped(inputs, sent(self._groups[rows], self.device), self.size),)
