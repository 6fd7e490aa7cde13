"""Scoring the new rows whose answers are known."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rs_lightning.data.labels import known_labels
from rs_lightning.errors import InputError
from rs_lightning.numerics.class_names import UNKNOWN, UNLABELLED
from rs_lightning.prediction.estimating import Sample, estimate
from rs_lightning.prediction.inference import Inference
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.prediction.streaming import Computed, Stream

FOLDS = 5
_RANKING = ("average_precision", "roc_auc")


def scores(model: SavedModel, logits: Tensor, labels: np.ndarray, predicted: Tensor | None = None) -> dict[str, Any]:
    """One prior's part of result.json, for the rows with a label."""
    from rs_lightning.metrics import final_scores

    if logits.ndim != 2:
        raise InputError(f"There are {logits[:, 0].numel():,} predictions and {len(labels):,} labels. Give one each.")
    if not (labels >= 0).any():
        raise InputError(f"No row is labelled with a class of this model. They are like {model.classes[:5]}.")
    targets = torch.from_numpy(np.where(labels >= 0, labels, -100))
    rows_per_unit = model.shift.rows_per_unit if model.shift else None
    return final_scores(logits, targets, model.train_counts, predicted=predicted, rows_per_unit=rows_per_unit)


def warn_of_strangers(stream: Stream) -> None:
    if stream.stranger is not None:
        warnings.warn(
            f"Not scoring the rows whose label is no class of this model, such as {stream.stranger!r}. "
            f"Its classes are like {stream.inference.model.classes[:5]}.",
            stacklevel=3,
        )


class Answers:
    """A stream's labelled rows, which wait in memory until all are decided."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._parts: list[tuple[Tensor, ...]] = []
        self.unlabelled = self.unknown = 0

    def add(self, chunk: Computed, adapted: Tensor, predicted: Tensor) -> None:
        if (labels := chunk.labels) is not None:
            groups = np.zeros_like(labels) if chunk.groups is None else chunk.groups
            parts = (chunk.logits, adapted, predicted, torch.tensor(labels), torch.tensor(groups))
            self._parts.append(tuple(part[torch.from_numpy(labels >= 0)] for part in parts))
            self.unlabelled += int((labels == UNLABELLED).sum())
            self.unknown += int((labels == UNKNOWN).sum())

    def scores(self) -> dict[str, dict[str, Any]]:
        """Under "trained", and under "uniform" or, if more was asked than one of those, as "decided"."""
        if not any(len(part[0]) for part in self._parts):
            return {}
        logits, adapted, predicted, labels, groups = map(torch.cat, zip(*self._parts, strict=True))
        inference, request, samples = self._stream.inference, self._stream.request, self._stream.samples
        model, goal = inference.model, request.goal
        plain = isinstance(request.prior, str) and not (request.estimating or goal.kind or goal.costs)
        named = ["trained", "uniform"] if plain and model.shift else ["trained"]
        found = {prior: scores(model, inference.rule(prior)(logits), labels.numpy()) for prior in named}
        if plain:
            return found
        if not request.estimating:
            return found | {"decided": scores(model, adapted, labels.numpy(), predicted)}
        for group, sample in enumerate(samples.values()):
            if sample.labels:
                adapted[groups == group] = _cross_fitted(inference, sample, request.adapt)
        predicted = goal.choose(adapted, predicted == goal.column if goal.kind else None)
        # Each fold has its own offsets, so the rows' probabilities give no one ranking.
        decided = scores(model, adapted, labels.numpy(), predicted) | {"pr_auc": None, "macro_roc_auc": None}
        return found | {"decided": {name: value for name, value in decided.items() if name not in _RANKING}}


def _cross_fitted(inference: Inference, sample: Sample, adapt: str) -> Tensor:
    """The logits of the rows labelled with a class, each adapted by an estimate that has not seen its label."""
    labels = np.array(sample.labels, dtype=object)
    logits = sample.logits[: len(labels)]
    codes = known_labels(labels, inference.model.classes)
    # Dealt class by class: a fold that took much of one class would be adapted to too little of it.
    folds = np.lexsort((np.random.default_rng(0).random(len(codes)), codes)).argsort() % FOLDS
    adapted = torch.empty_like(logits)
    for fold in np.unique(folds):
        rows = folds == fold
        blind = estimate(inference, sample, labels=np.where(rows, np.array(None), labels).tolist())
        adapted[rows] = inference.rule(blind.under(adapt))(logits[rows])
    return adapted[torch.from_numpy(codes >= 0)]
