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
from rs_lightning.heads.foreign import as_head
from rs_lightning.metrics.final import Scorer
from rs_lightning.metrics.samples import Samples, as_samples, counted_samples, row_blocks
from rs_lightning.runs.own_data import delivered
from rs_lightning.tensors import exact_kernels
from rs_lightning.training.batch_forms import each_loader
from rs_lightning.training.classifier import Classifier
from rs_lightning.training.evaluation import scored_priors

_MOST_LOGITS_KEPT = 64_000_000


class Outputs:
    """A model's outputs on a split, for several passes. Each pass runs the model again if they are too many to keep."""

    def __init__(self, model: Classifier, module: LightningDataModule, stage: str, limit: float | None) -> None:
        self.model, self.module, self.stage, self.limit = model, module, stage, limit
        self.hook = "test_dataloader" if stage == "test" else "val_dataloader"
        self.kept: list[tuple[Tensor, Tensor]] = []  # the first batches' backbone logits and targets, on the CPU
        self.per_row = True  # False for pixels and the like, which have several labels to an example
        self._all_kept = False

    def under(self, priors: list[str]) -> Iterator[dict[str, Samples]]:
        """Each batch under each prior, on the CPU."""
        head, classes, ignored = as_head(self.model.head), len(self.model.classes), self.model.ignore_index
        for logits, target in self.kept if self._all_kept else self._computed():
            logits = logits.to(self.model.device)
            with torch.no_grad():
                adjusted = {prior: head.under_prior(logits, prior).cpu() for prior in priors}
            yield {prior: as_samples(values, target, classes, ignored) for prior, values in adjusted.items()}

    def _computed(self) -> Iterator[tuple[Tensor, Tensor]]:
        """One process gives every example once, in float32, as `Predictor` will."""
        self.kept.clear()
        size = 0
        for batch in self._batches():
            with torch.no_grad(), exact_kernels():
                inputs, target = delivered(self.module, batch, self.model.device)
                logits, target = self.model.logits(inputs).cpu(), target.cpu()
            self._check(logits, target)
            self.per_row = logits.ndim == 2
            for block, labels in row_blocks(logits, target):
                size += block.numel()
                if size <= _MOST_LOGITS_KEPT and self.per_row:
                    self.kept.append((block, labels))
                yield block, labels
        self._all_kept = size <= _MOST_LOGITS_KEPT and self.per_row

    def _check(self, logits: Tensor, target: Tensor) -> None:
        if not logits.amax(1).isfinite().all():
            raise InputError("Training diverged: the model gives NaN. Lower lr, or set trainer.gradient_clip_val.")
        classes, ignored = len(self.model.classes), self.model.ignore_index
        counted_samples(logits, target, ignored)  # refuses labels of another shape
        if len(outside := target[((target < 0) | (target >= classes)) & (target != ignored)]):
            saved = " The trained model is saved in the run's model/ folder." * (self.stage == "test")
            raise InputError(
                f"{self.hook} gives the label {outside[0]}, and the classes run from 0 to {classes - 1}. "
                f"Label an unknown example {ignored}.{saved}"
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
    outputs, priors = Outputs(model, module, stage, limit), scored_priors(as_head(model.head))
    if is_overridden(outputs.hook, module, LightningDataModule):
        module.setup(stage)
    scorers: dict[str, Scorer] = {}
    for batch in outputs.under(priors):
        scorers = scorers or {prior: Scorer(len(model.classes), binned=not outputs.per_row) for prior in priors}
        for prior, samples in batch.items():
            scorers[prior].first_pass(samples)
    if stage == "test" and not scorers:
        raise InputError("The test loader gave no examples. Check it, and trainer.limit_test_batches.")
    for batch in outputs.under(priors) if outputs.per_row else ():
        for prior, samples in batch.items():
            scorers[prior].second_pass(samples)
    return HeldOut({prior: scorer.scores(train_counts) for prior, scorer in scorers.items()}, scorers, outputs)


def _limited(loader: Any, limit: float | None) -> Iterable[Any]:
    if limit is None or (isinstance(limit, float) and limit == 1):
        return loader
    if isinstance(limit, float) and not isinstance(getattr(loader, "dataset", loader), Sized):
        raise InputError("A stream has no length to take a share of. Give trainer.limit_test_batches a whole number.")
    return islice(loader, limit if isinstance(limit, int) else math.ceil(limit * len(loader)))
