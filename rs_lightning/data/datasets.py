"""The `dataset` source: a user's own Datasets of (input, label), with their own transforms."""

import random
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import ConcatDataset

from rs_lightning.data.encoders import TensorEncoder
from rs_lightning.data.source import TEST, TRAIN, VAL, Source, positions_within
from rs_lightning.errors import InputError

_NAMES = {TRAIN: "data.train", VAL: "data.val", TEST: "data.test"}
_READS_COMPARED = 16  # a transform that flips half of the time goes unnoticed once in 32,768


@dataclass
class DatasetRows:
    """Some examples of the joined Datasets, which are read when a tensor indexes them."""

    evaluated: ConcatDataset
    trained: ConcatDataset  # the same examples, with their random transforms
    indices: np.ndarray
    draw: tuple[int, int] | None = None  # the seed and the epoch, in training

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, chosen: Any) -> Any:
        if not isinstance(chosen, Tensor):
            return replace(self, indices=self.indices[chosen])
        indices = self.indices[chosen.reshape(-1).numpy()].tolist()
        if self.draw is None:
            return _stacked(self.evaluated, indices)
        # Seeded by the batch, so that neither resuming nor the number of workers changes a run.
        seed = int(np.random.SeedSequence([*self.draw, *indices]).generate_state(1)[0])
        with torch.random.fork_rng([]):
            for seeding in (torch.default_generator.manual_seed, np.random.seed, random.seed):
                seeding(seed)
            return _stacked(self.trained, indices)

    def in_training(self, seed: int, epoch: int) -> Self:
        return replace(self, draw=(seed, epoch))


def read_datasets(train: Any, val: Any = None, test: Any = None, val_fraction: float | str = "auto") -> Source:
    """The classes are named by `train.classes`, or else by their numbers."""
    given = {part: dataset for part, dataset in ((TRAIN, train), (VAL, val), (TEST, test)) if dataset is not None}
    labels = [_labels(dataset, _NAMES[part]) for part, dataset in given.items()]
    joined = np.concatenate(labels)
    classes = [str(name) for name in getattr(train, "classes", range(joined.max() + 1))]
    for part, dataset in given.items():
        if hasattr(train, "classes") and [str(name) for name in getattr(dataset, "classes", classes)] != classes:
            raise InputError(f"{_NAMES[part]} has other classes than data.train. Give both the same, in one order.")
    if joined.min() < 0 or joined.max() >= len(classes) or len(classes) < 2:
        raise InputError(
            f"The labels run from {joined.min()} to {joined.max()}, for {len(classes)} classes. Number two classes or "
            "more from 0."
        )
    held_out = test is None or (val is None and val_fraction != 0)
    evaluated = given | {TRAIN: _steady(train, val or test)} if held_out else given
    rows = DatasetRows(ConcatDataset(evaluated.values()), ConcatDataset(given.values()), np.arange(len(joined)))
    parts = np.repeat(list(given), [len(own) for own in labels])
    encoder = TensorEncoder(list(rows[torch.tensor([0])].shape[1:]))
    return Source(classes, joined, parts, rows, lambda raw: encoder, positions=positions_within(parts))


def _labels(dataset: Any, name: str) -> np.ndarray:
    """torchvision's `targets` spare the reading of every input."""
    if not (hasattr(dataset, "__len__") and len(dataset) and isinstance(dataset[0], tuple | list)):
        raise InputError(f"{name} must be a Dataset with a length, whose examples are (input, label).")
    inputs, label = dataset[0][0], dataset[0][-1]
    if not isinstance(inputs, Tensor | np.ndarray):
        raise InputError(f"{name} gives inputs of type {type(inputs).__name__}. Add a transform that gives tensors.")
    if np.ndim(label) or np.asarray(label).dtype.kind not in "iub":
        raise InputError(
            f"{name} must give one class number for each example. For a label per pixel or token, give a "
            "LightningDataModule as data._target_."
        )
    targets = None if getattr(dataset, "target_transform", None) else getattr(dataset, "targets", None)
    if targets is None or len(targets) != len(dataset) or targets[0] != label:
        targets = [int(dataset[index][-1]) for index in range(len(dataset))]
    return np.asarray(targets, dtype=np.int64)


def _steady(train: Any, other: Any) -> Any:
    """The training Dataset as its held-out rows are read: if it is random, with the other Dataset's transform."""
    if not _is_random(train):
        return train
    steady = copy(train)
    if hasattr(train, "transform") and hasattr(other, "transform"):
        steady.transform = other.transform
    if _is_random(steady):
        raise InputError(
            "data.train augments at random, which would spoil the rows that are held out of it. Give data.val and "
            "data.test, or give it and data.test an attribute `transform`, so that held-out rows can take the test's."
        )
    return steady


def _is_random(dataset: Any) -> bool:
    first, *others = _stacked(dataset, [0] * _READS_COMPARED).nan_to_num()
    return not all(torch.equal(first, other) for other in others)


def _stacked(dataset: Any, indices: list[int]) -> Tensor:
    inputs = [torch.as_tensor(dataset[index][0]) for index in indices]
    if len(shapes := {tuple(one.shape) for one in inputs}) > 1:
        raise InputError(f"The Dataset's inputs have the shapes {min(shapes)} and {max(shapes)}. Resize them to one.")
    batch = torch.stack(inputs)
    return batch.float() if batch.is_floating_point() else batch
