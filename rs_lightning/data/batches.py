"""Batches sliced from a split. The global batches depend on the seed and the epoch, never on the device count."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from rs_lightning.data.source import Split

IGNORED = -100
_SHARE_OF_FREE_GPU_MEMORY = 0.25


def global_batches(split: Split, size: int, order: str, stream: np.random.Generator) -> list[np.ndarray]:
    """One epoch's indices: "shuffled", "ordered", one "group" to a batch, or "balanced" over classes."""
    if order == "ordered":
        return _cut(np.arange(len(split)), size)
    if order == "balanced":
        labels = split.labels.numpy()
        odds = 1 / np.bincount(labels)[labels]
        return _cut(stream.choice(len(split), len(split), p=odds / odds.sum()), size)
    shuffled = stream.permutation(len(split))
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


@dataclass
class Batches:
    """One rank's share of each global batch. A rank with no share gets a row labelled IGNORED, to keep in step."""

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

    def __post_init__(self) -> None:
        self._length = len(self._global(0))
        self._inputs, self._labels = self.split.inputs, self.split.labels
        if isinstance(self._inputs, Tensor) and _fits(self._inputs, self.device):
            self._inputs, self._labels = self._inputs.to(self.device), self._labels.to(self.device)
        self._held_by = None if self.split.held_by is None else self.split.held_by.to(self._labels.device)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        batches = self._global(self.epoch())
        shares = [batch[self.rank :: self.world_size] if len(batch) > self.rank else batch[:1] for batch in batches]
        indices = torch.from_numpy(np.concatenate(shares)).to(self._labels.device).split([len(s) for s in shares])
        for batch, chosen, inputs in zip(batches, indices, self._read(indices), strict=True):
            labels = self._labels[chosen].to(self.device)
            held_by = [] if self._held_by is None else [self._held_by[chosen].to(self.device)]
            labels = labels if len(batch) > self.rank else labels.fill_(IGNORED)
            yield self.prepare(inputs.to(self.device)), *held_by, labels

    def _global(self, epoch: int) -> list[np.ndarray]:
        return global_batches(self.split, self.size, self.order, np.random.default_rng([self.seed, epoch]))

    def _read(self, indices: Iterable[Tensor]) -> Iterable[Tensor]:
        inputs: Any = self._inputs
        if isinstance(inputs, Tensor):
            return (inputs.index_select(0, chosen) for chosen in indices)
        # Its own generator keeps the loader from drawing on the stream that dropout and augmentation use.
        return DataLoader(
            inputs, batch_size=None, sampler=indices, num_workers=self.workers, generator=torch.Generator()
        )


def _fits(inputs: Tensor, device: torch.device) -> bool:
    return device.type != "cuda" or inputs.nbytes < _SHARE_OF_FREE_GPU_MEMORY * torch.cuda.mem_get_info(device)[0]
