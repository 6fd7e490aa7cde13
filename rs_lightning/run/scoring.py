"""The final evaluation of a split."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor

from rs_lightning.errors import InputError
from rs_lightning.heads import Head
from rs_lightning.metrics.final import Scorer, score_batches
from rs_lightning.metrics.samples import Samples, counted_samples, row_blocks
from rs_lightning.numerics.tensors import exact_kernels
from rs_lightning.run.own_data import delivered
from rs_lightning.training.batch_forms import each_loader
from rs_lightning.training.classifier import Classifier
from rs_lightning.training.evaluation import scored_priors, under_priors

_MOST_LOGITS_KEPT = 64_000_000


@dataclass
class Outputs:
    """A model's outputs on a split, for several passes. With over `room` logits, each pass runs the model again."""

    model: Classifier
    module: LightningDataModule
    stage: str
    limit: float | None  # the Trainer's, on the number or the share of batches
    units: np.ndarray | None = None  # each row's
    carry: Callable[[Tensor, slice], Tensor] | None = None  # gives other logits to stand for those of these rows
    room: int = _MOST_LOGITS_KEPT

    def __post_init__(self) -> None:
        self.hook = "test_dataloader" if self.stage == "test" else "val_dataloader"
        self.kept: list[tuple[Tensor, Tensor]] = []  # the first batches' backbone logits and targets, on the CPU
        self.per_row = True  # False for pixels and the like, which have several labels to an example
        self._all_kept = False
        if is_overridden(self.hook, self.module, LightningDataModule):
            self.module.setup(self.stage)

    def under(self, head: Head, priors: list[str]) -> Iterator[dict[str, Samples]]:
        """Each batch under each prior, on the CPU."""
        start = 0
        for logits, target in self.kept if self._all_kept else self._computed():
            rows = slice(start, start := start + len(target))
            units = None if self.units is None else torch.from_numpy(self.units[rows])
            (batch,) = under_priors(head, priors, logits.to(head.prior.device), target, self.model.ignore_index)
            yield {prior: each._replace(logits=each.logits.cpu(), units=units) for prior, each in batch.items()}

    def _computed(self) -> Iterator[tuple[Tensor, Tensor]]:
        """One process gives every example once, in float32, as `Predictor` will."""
        self.kept.clear()
        size = start = 0
        for batch in self._batches():
            with torch.no_grad(), exact_kernels():
                inputs, target = delivered(self.module, batch, self.model.device)
                logits, target = self.model.logits_in_groups(inputs, target).cpu(), target.cpu()
            self._check(logits, target)
            self.per_row = logits.ndim == 2
            if self.carry:
                logits = self.carry(logits, slice(start, start := start + len(logits)))
            for block, labels in row_blocks(logits, target):
                size += block.numel()
                if size <= self.room and self.per_row:
                    self.kept.append((block, labels))
                yield block, labels
        self._all_kept = size <= self.room and self.per_row

    def _check(self, logits: Tensor, target: Tensor) -> None:
        if not logits.amax(1).isfinite().all():
            raise InputError("Training diverged: the model gives NaN. Lower lr, or set trainer.gradient_clip_val.")
        classes, ignored = len(self.model.classes), self.model.ignore_index
        counted_samples(logits, target, ignored)  # refuses labels of another shape
        if len(outside := target[((target < 0) | (target >= classes)) & (target != ignored)]):
            kept = " The checkpoints are kept, and repeating the command goes on from them." * (self.stage == "test")
            raise InputError(
                f"{self.hook} gives the label {outside[0]}, and the classes run from 0 to {classes - 1}. "
                f"Label an unknown example {ignored}.{kept}"
            )

    def _batches(self) -> Iterable[Any]:
        if not is_overridden(self.hook, self.module, LightningDataModule):
            return ()
        loaders = each_loader(getattr(self.module, self.hook)())
        if len(loaders) > 1:
            warnings.warn(
                f"{self.hook} gives {len(loaders)} loaders, and result.json scores the first alone.", stacklevel=2
            )
        return _limited(loaders[0], self.limit) if loaders else ()


@dataclass
class HeldOut:
    scores: dict[str, dict[str, Any]]  # per prior, as JSON values with `confusion_cells`; empty without examples
    scorers: dict[str, Scorer]  # per prior
    outputs: Outputs
    head: Head  # that gave the scores

    @property
    def logits(self) -> Tensor:
        """The backbone's, for the first examples with one hard label each."""
        return torch.cat([torch.empty(0, len(self.outputs.model.classes)), *(logits for logits, _ in self._hard())])

    @property
    def labels(self) -> Tensor:
        return torch.cat([torch.empty(0, dtype=torch.long), *(labels for _, labels in self._hard())])

    def _hard(self) -> Iterator[tuple[Tensor, Tensor]]:
        for logits, target in self.outputs.kept:
            if target.ndim == 1:
                yield Samples(logits, target, target != self.outputs.model.ignore_index).counted_rows()


def score(outputs: Outputs, head: Head, train_counts: list[int]) -> HeldOut:
    priors = scored_priors(head)
    scorers = score_batches(lambda: outputs.under(head, priors), train_counts)
    if outputs.stage == "test" and not scorers:
        raise InputError("The test loader gave no examples. Check it, and trainer.limit_test_batches.")
    return HeldOut({prior: scorer.scores(train_counts) for prior, scorer in scorers.items()}, scorers, outputs, head)


def _limited(loader: Any, limit: float | None) -> Iterable[Any]:
    if limit is None or (isinstance(limit, float) and limit == 1):
        return loader
    if isinstance(limit, float) and not isinstance(getattr(loader, "dataset", loader), Sized):
        raise InputError("A stream has no length to take a share of. Give trainer.limit_test_batches a whole number.")
    return islice(loader, limit if isinstance(limit, int) else math.ceil(limit * len(loader)))
