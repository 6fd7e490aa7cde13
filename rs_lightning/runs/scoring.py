"""The final evaluation, and the content of result.json."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor

from rs_lightning.errors import InputError
from rs_lightning.heads.foreign import as_head
from rs_lightning.runs.own_data import delivered
from rs_lightning.tensors import exact_kernels
from rs_lightning.training.batch_forms import each_loader
from rs_lightning.training.classifier import Classifier
from rs_lightning.training.evaluation import Evaluation

_MOST_LOGITS_KEPT = 50_000_000
_SHOTS = {"many": (101, math.inf), "medium": (20, 100), "few": (0, 19)}  # training examples per class


@dataclass
class HeldOut:
    scores: dict[str, dict[str, Any]]  # per prior, as JSON values; empty without examples
    logits: Tensor  # the backbone's, for the first examples with one hard label each
    labels: Tensor


@torch.no_grad()
def score(
    model: Classifier, module: LightningDataModule, stage: str, train_counts: list[int], limit: float | None = None
) -> HeldOut:
    """One process scores every example once, in float32, as `Predictor` will. `limit` is the Trainer's."""
    hook = "test_dataloader" if stage == "test" else "val_dataloader"
    loaders = []
    if is_overridden(hook, module, LightningDataModule):
        module.setup(stage)
        loaders = each_loader(getattr(module, hook)())
    if len(loaders) > 1:
        warnings.warn(f"{hook} gives {len(loaders)} loaders, and result.json scores the first alone.", stacklevel=2)
    evaluation = Evaluation(as_head(model.head), model.classes, model.ignore_index)
    logits_kept, labels_kept = [torch.empty(0, len(model.classes))], [torch.empty(0, dtype=torch.long)]
    with exact_kernels():
        for batch in _limited(loaders[0], limit) if loaders else ():
            inputs, target = delivered(module, batch, model.device)
            logits = model.logits(inputs)
            if not logits.amax(1).isfinite().all():
                raise InputError("Training diverged: the model gives NaN. Lower lr, or set trainer.gradient_clip_val.")
            evaluation.update(logits, target)
            if target.ndim == 1 and evaluation.rows * len(model.classes) <= _MOST_LOGITS_KEPT:
                counted = target != model.ignore_index
                logits_kept.append(logits[counted].cpu())
                labels_kept.append(target[counted].cpu())
    if stage == "test" and not evaluation.rows:
        raise InputError("The test loader gave no examples. Check it, and trainer.limit_test_batches.")
    scores = {
        prior: {name: _plain(value) for name, value in (metrics | _by_shots(metrics["recall"], train_counts)).items()}
        for prior, metrics in (evaluation.compute() if evaluation.rows else {}).items()
    }
    return HeldOut(scores, torch.cat(logits_kept), torch.cat(labels_kept))


def _limited(loader: Any, limit: float | None) -> Iterable[Any]:
    if limit is None or (isinstance(limit, float) and limit == 1):
        return loader
    return islice(loader, limit if isinstance(limit, int) else math.ceil(limit * len(loader)))


def _by_shots(recall: Tensor, train_counts: list[int]) -> dict[str, Tensor]:
    counts, recall = torch.tensor(train_counts), recall.reshape(-1)
    return {f"{name}_shot_recall": recall[(counts >= a) & (counts <= b)].nanmean() for name, (a, b) in _SHOTS.items()}


def _plain(value: Tensor) -> Any:
    """JSON has no NaN, so an undefined rate is null."""
    if not value.is_floating_point():
        return value.tolist()
    if value.ndim == 0:
        return None if value.isnan() else value.item()
    return [None if math.isnan(rate) else rate for rate in value.tolist()]
