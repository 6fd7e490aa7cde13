"""The final evaluation of a split."""

import math
import warnings
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor

from rs_lightning.errors import InputError
from rs_lightning.metrics.final import Scorer, score_batches
from rs_lightning.metrics.samples import Samples, counted_samples, row_blocks
from rs_lightning.numerics.tensors import exact_kernels
from rs_lightning.run.own_data import delivered
from rs_lightning.training.batch_forms import each_loader
from rs_lightning.training.classifier import Classifier
from rs_lightning.training.evaluation import scored_priors, under_priors

_MOST_LOGITS_KEPT = 64_000_000


class Outputs:
    """A model's outputs on a split, for several passes. With over `room` logits, each pass runs the model again."""

    def __init__(
        self, model: Classifier, module: LightningDataModule, stage: str, limit: float | None, room: int
    ) -> None:
        self.model, self.module, self.stage, self.limit, self.room = model, module, stage, limit, room
        self.hook = "test_dataloader" if stage == "test" else "val_dataloader"
        self.kept: list[tuple[Tensor, Tensor]] = []  # the first batches' backbone logits and targets, on the CPU
        self.per_row = True  # False for pixels and the like, which have several labels to an example
        self._all_kept = False

    def under(self, priors: list[str]) -> Iterator[dict[str, Samples]]:
        """Each batch under each prior, on the CPU."""
        head, ignored = self.model.typed_head, self.model.ignore_index
        for logits, target in self.kept if self._all_kept else self._computed():
            for batch in under_priors(head, priors, logits.to(self.model.device), target, ignored):
                yield {prior: samples._replace(logits=samples.logits.cpu()) for prior, samples in batch.items()}

    def _computed(self) -> Iterator[tuple[Tensor, Tensor]]:
        """One process gives every example once, in float32, as `Predictor` will."""
        self.kept.clear()
        size = 0
        for batch in self._batches():
            with torch.no_grad(), exact_kernels():
                inputs, target = delivered(self.module, batch, self.model.device)
                logits, target = self.model.logits_in_groups(inputs, target).cpu(), target.cpu()
            self._check(logits, target)
            self.per_row = logits.ndim == 2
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


def score(
    model: Classifier, module: LightningDataModule, stage: str, train_counts: list[int], limit: float | None = None
) -> HeldOut:
    """`limit` is the Trainer's, on the number or the share of batches."""
    outputs, priors = Outputs(model, module, stage, limit, _MOST_LOGITS_KEPT), scored_priors(model.typed_head)
    if is_overridden(outputs.hook, module, LightningDataModule):
        module.setup(stage)
    scorers = score_batches(lambda: outputs.under(priors))
    if stage == "test" and not scorers:
        raise InputError("The test loader gave no examples. Check it, and trainer.limit_test_batches.")
    return HeldOut({prior: scorer.scores(train_counts) for prior, scorer in scorers.items()}, scorers, outputs)


def _limited(loader: Any, limit: float | None) -> Iterable[Any]:
    if limit is None or (isinstance(limit, float) and limit == 1):
        return loader
    if isinstance(limit, float) and not isinstance(getattr(loader, "dataset", loader), Sized):
        raise InputError("A stream has no length to take a share of. Give trainer.limit_test_batches a whole number.")
    return islice(loader, limit if isinstance(limit, int) else math.ceil(limit * len(loader)))
