"""Reading a user's own LightningDataModule outside the Trainer: its batches, its classes and their counts."""

import math
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from lightning.pytorch import LightningDataModule, Trainer
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.utilities import CombinedLoader
from lightning.pytorch.utilities.data import sized_len
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor
from torch.utils.data import (
    DataLoader,
    IterableDataset,
    Subset,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from rs_lightning.config.settings import Config
from rs_lightning.errors import InputError
from rs_lightning.training.batch_forms import ONE_LOADER, labelled, resamples

_LEAST_BATCHES_COUNTED = 200  # so that a short trial still meets the rare classes


def delivered(module: LightningDataModule, batch: Any, device: torch.device) -> tuple[Any, Tensor]:
    """A batch's inputs and labels after the module's transfer hooks, which often do its preprocessing."""
    batch = module.transfer_batch_to_device(module.on_before_batch_transfer(batch, 0), device, 0)
    return labelled(module.on_after_batch_transfer(batch, 0))


def survey(module: LightningDataModule, config: Config) -> tuple[list[str], list[int], list[int] | None, Any]:
    """The classes, the training set's counts, an epoch's counts if a sampler draws them otherwise, and a batch.

    Names come from `classes` or `num_classes`, if the module has them.
    """
    name = type(module).__name__
    for key in ("folds", "fold"):
        if getattr(config.data, key) is not None and key not in config.data.target():
            raise InputError(f"{name} makes its own splits, and takes no {key}. Leave it out.")
    if config.imbalance is not None or config.data.profile != "exponential" or config.data.batches != "shuffled":
        raise InputError(
            f"{name} makes its own batches, so imbalance, data.profile and data.batches cannot apply. Leave them out."
        )
    for hook in ("train_dataloader", "test_dataloader"):
        if not is_overridden(hook, module, LightningDataModule):
            raise InputError(f"{name} needs a {hook}, since a run both trains and tests. Add one.")
    with FileLock(Path(tempfile.gettempdir()) / f"rs_lightning-{Path.home().name}-{name}.lock"):  # one rank at a time
        module.prepare_data()
    module.setup("fit")

    loader = module.train_dataloader()
    if isinstance(loader, Mapping | list | tuple | CombinedLoader):
        raise InputError(f"{name}.train_dataloader gives a {type(loader).__name__}. {ONE_LOADER}")
    whole = _each_example_once(loader)
    counts, example = _count(module, whole or loader, config.ignore_index)
    names = getattr(module, "classes", None)
    classes = [str(label) for label in (range(getattr(module, "num_classes", len(counts))) if names is None else names)]
    if not 2 <= len(classes) >= len(counts) > 0:
        raise InputError(
            f"{name} has {len(classes)} classes and training labels below {len(counts)}. It needs two classes or "
            "more, and a label below their number for each example. To skip a label, set ignore_index."
        )
    counts += [0] * (len(classes) - len(counts))
    if whole is None or not resamples(loader):
        return classes, counts, None, example
    drawn = _count(module, loader, config.ignore_index)[0] + [0] * len(classes)
    # A class that one epoch happens to miss must not be barred for good.
    return classes, counts, [max(found, min(count, 1)) for found, count in zip(drawn, counts, strict=False)], example


def _each_example_once(loader: Any) -> DataLoader | None:
    """The examples that a loader draws from, whatever it drops or repeats. None for a stream and the like."""
    if (
        not isinstance(loader, DataLoader)
        or loader.batch_sampler is None
        or isinstance(loader.dataset, IterableDataset)
    ):
        return None
    sampler, dataset = getattr(loader.batch_sampler, "sampler", None), loader.dataset
    if isinstance(sampler, WeightedRandomSampler):
        dataset = Subset(dataset, sampler.weights.nonzero().flatten().tolist())
    elif isinstance(sampler, SubsetRandomSampler):
        dataset = Subset(dataset, sampler.indices)
    size = loader.batch_size or len(next(iter(loader.batch_sampler)))
    return DataLoader(dataset, size, shuffle=True, num_workers=loader.num_workers, collate_fn=loader.collate_fn)


def _count(module: LightningDataModule, loader: Any, ignored: int) -> tuple[list[int], Any]:
    """Up to the largest label, with the first batch's inputs."""
    counts, example = torch.zeros(0, dtype=torch.float64), None
    for batch in _batches(module, loader):
        inputs, target = delivered(module, batch, torch.device("cpu"))
        example = inputs if example is None else example
        if target.is_floating_point() and target.ndim > 1:
            found = target.movedim(1, -1).flatten(0, -2).sum(0)
        elif target.is_floating_point() or (target[target != ignored] < 0).any():
            raise InputError(f"{type(module).__name__} must give integer labels from 0 up, or {ignored} to skip one.")
        else:
            found = target[target != ignored].bincount()
        counts = torch.nn.functional.pad(counts, (0, max(0, len(found) - len(counts))))
        counts[: len(found)] += found.cpu()
    return counts.ceil().long().tolist(), example


def _batches(module: LightningDataModule, loader: Any) -> Iterator[Any]:
    """One pass, which ends early where the Trainer's limits do, since a stream may be endless."""
    name = type(module).__name__
    assert module.trainer is not None
    most = max(_LEAST_BATCHES_COUNTED, _batches_trained(module.trainer, sized_len(loader) is not None))
    for count, batch in enumerate(loader):
        if count == most:
            warnings.warn(
                f"Under the trainer's limits, {name}'s class counts come from its first {most:,} batches.", stacklevel=2
            )
            return
        yield batch


def _batches_trained(trainer: Trainer, sized: bool) -> float:
    """The most that an epoch can take. A stream that only the clock stops has no such number, and gives 0."""
    limits = [trainer.limit_train_batches] if isinstance(trainer.limit_train_batches, int) else []
    if trainer.max_steps > 0:
        limits.append(trainer.max_steps * trainer.accumulate_grad_batches)
    timed = any(isinstance(callback, Timer) for callback in trainer.callbacks)  # type: ignore[attr-defined]
    return min(limits, default=0 if timed and not sized else math.inf)
