"""Scoring the new rows whose answers are known."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rs_lightning.data.labels import known_labels
from rs_lightning.errors import InputError
from rs_lightning.prediction.estimating import Sample, estimate
from rs_lightning.prediction.inference import Inference
from rs_lightning.prediction.saved_model import SavedModel

EMPTY, NO_CLASS = -1, -2
FOLDS = 5


def read_labels(labels: Any, classes: Sequence[str]) -> np.ndarray:
    """Each label's index among the classes, or EMPTY, or NO_CLASS."""
    values = _flat(labels)
    codes = known_labels(values, classes)
    if (strange := codes == NO_CLASS).any():
        warnings.warn(
            f"Not scoring the rows whose label is no class of this model, such as {values[strange][0]!r}. "
            f"Its classes are like {list(classes[:5])}.",
            stacklevel=3,
        )
    return codes


def label_names(labels: Any, classes: Sequence[str]) -> np.ndarray:
    """As a `Sample` takes them. One that is no class stays as it is, since that is a sign of drift."""
    values = _flat(labels)
    codes = known_labels(values, classes)
    return np.where(codes == NO_CLASS, values, np.array([*classes, None], dtype=object)[codes])


def scores(model: SavedModel, logits: Tensor, labels: np.ndarray, predicted: Tensor | None = None) -> dict[str, Any]:
    """One prior's part of result.json, for the rows with a label."""
    from rs_lightning.metrics import final_scores

    if logits.ndim != 2 or len(labels) != len(logits):
        raise InputError(f"There are {logits[:, 0].numel():,} predictions and {len(labels):,} labels. Give one each.")
    if not (labels >= 0).any():
        raise InputError(f"No row is labelled with a class of this model. They are like {model.classes[:5]}.")
    targets = torch.from_numpy(np.where(labels >= 0, labels, -100))
    return final_scores(logits, targets, model.train_counts, predicted=predicted)


def cross_fitted(inference: Inference, sample: Sample, adapt: str) -> Tensor:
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
        adapted[rows] = inference.rule(blind, adapt)(logits[rows])
    return adapted[torch.from_numpy(codes >= 0)]


def _flat(labels: Any) -> np.ndarray:
    values = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels, dtype=object)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim != 1:
        raise InputError(f"labels takes one class per row, with None or NaN where unknown, not shape {values.shape}.")
    return values
