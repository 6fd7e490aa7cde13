"""Batches sliced from a split. The global batches depend on the seed and the epoch, never on the device count."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rs_lightning.data.datasets import DatasetRows
from rs_lightning.data.source import Split
from rs_lightning.data.workers import read_ahead
from rs_lightning.numerics.tensors import sent

IGNORED = -100
_SHARE_OF_FREE_GPU_MEMORY = 0.25


def global_batches(
    split: Split, size: int, order: str, stream: np.random.Generator, repeats: Tensor | None = None
) -> list[np.ndarray]:
    """One epoch's indices: "shuffled", "ordered", one "group" to a batch, or "balanced" over classes.

    In a shuffled one, each class's rows stand as often as `repeats` says.
    """
    if order == "ordered":
        return _cut(np.arange(len(split)), size)
    if order == "balanced":
        labels = split.labels.numpy()
        odds = 1 / np.bincount(labels)[labels]
        return _cut(stream.choice(len(split), len(split), p=odds / odds.sum()), size)
    shuffled = stream.permutation(np.arange(len(split)).repeat(1 if repeats is None else repeats[split.labels]))
    if order == "shuffled":
        return _cut(shuffled, size)
    assert split.groups is not None
    by_group = shuffled[np.argsort(split.groups[shuffled], kind="stable")]
    starts = np.unique(split.groups[by_group], return_index=True)[1]
    batches = [batch for members in np.split(by_group, starts[1:]) for batch in _cut(members, size)]
    return [batches[index] for index in stream.permutation(len(batches))]


def _cut(indices: np.ndarray, size: int) -> list[np.ndarray]:
    """A last batch of one joins its neighbour, since BatchNorm cannot train on it."""
    starts = range(size, len(indices) - (size > 1), size)
    return np.split(indices, starts)


class Weighted(NamedTuple):
    """A training batch's inputs, with each row's weight in the loss."""

    inputs: Any
    weights: Tensor


@dataclass
class Batches:
    """One rank's share of each global batch, filled up to `least` rows with others that are labelled IGNORED.

    One row keeps a rank in step with the rest, and training needs two, for BatchNorm.
    """

    split: Split
    size: int
    prepare: Callable[[Tensor], Tensor]
    order: str = "ordered"
    seed: int = 0
    epoch: Callable[[], int] = int
    rank: int = 0
    world_size: int = 1
    device: torch.device = torch.device("cpu")
    workers: int = 0
    least: int = 1
    repeats: Tensor | None = None
    training: bool = False

    def __post_init__(self) -> None:
        self._length = len(self._global(0))
        self._inputs, self._labels = self.split.inputs, self.split.labels
        if isinstance(self._inputs, Tensor) and _fits(self._inputs, self.device):
            self._inputs, self._labels = self._inputs.to(self.device), self._labels.to(self.device)
        self._held_by = None if self.split.held_by is None else self.split.held_by.to(self._labels.device)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        batches = self._global(self.epoch())
        shares = [self._share(batch) for batch in batches]
        indices = sent(torch.from_numpy(np.concatenate(shares)), self._labels.device).split([len(s) for s in shares])
        for batch, chosen, inputs in zip(batches, indices, self._read(indices), strict=True):
            labels = self._labels[chosen]
            if (own := len(self._own(batch))) < len(labels):
                labels[own:].fill_(IGNORED)
            held_by = [] if self._held_by is None else [sent(self._held_by[chosen], self.device)]
            parts = self._parts((self.prepare(sent(inputs, self.device)), *held_by), chosen)
            if self.training and self.split.weights is not None:
                weights = sent(self.split.weights[chosen.cpu()], self.device)
                parts = (Weighted(parts if len(parts) > 1 else parts[0], weights),)
            yield *parts, sent(labels, self.device)

    def _parts(self, inputs: tuple[Tensor, ...], rows: Tensor) -> tuple[Any, ...]:
        return inputs

    def _own(self, batch: np.ndarray) -> np.ndarray:
        return batch[self.rank :: self.world_size]

    def _share(self, batch: np.ndarray) -> np.ndarray:
        own = self._own(batch)
        if len(own) >= self.least:
            return own
        # Other rows than its own, since a copy would leave BatchNorm no variance.
        others = np.setdiff1d([*batch, (batch[0] + 1) % len(self.split)], own)
        return np.resize(np.concatenate([own, others]), self.least)

    def _global(self, epoch: int) -> list[np.ndarray]:
        return global_batches(
            self.split, self.size, self.order, np.random.default_rng([self.seed, epoch]), self.repeats
        )

    def _read(self, indices: Sequence[Tensor]) -> Iterable[Tensor]:
        inputs = self._inputs
        if isinstance(inputs, Tensor):
            return (inputs.index_select(0, chosen) for chosen in indices)
        if self.training and isinstance(inputs, DatasetRows):
            inputs = inputs.in_training(self.seed, self.epoch())
        return read_ahead(inputs, indices, self.workers, self.device)


def _fits(inputs: Tensor, device: torch.device) -> bool:
    return device.type != "cuda" or inputs.nbytes < _SHARE_OF_FREE_GPU_MEMORY * torch.cuda.mem_get_info(device)[0]
