"""What a model takes from its validation rows: corrected probabilities, cuts, and a way to estimate a new mix."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rs_lightning.heads import SoftmaxHead
from rs_lightning.heads.calibrated import CalibratedHead, Correction
from rs_lightning.numerics.tensors import exact_kernels
from rs_lightning.prediction.last_features import recorded_features
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.run.scoring import HeldOut, Outputs, score
from rs_lightning.run.stand_ins import stand_ins
from rs_lightning.run.values import Fitted
from rs_lightning.shift.correction import fit_correction
from rs_lightning.shift.held_out import HeldOutScores
from rs_lightning.shift.label_shift import LabelShift
from rs_lightning.training.evaluation import scored_priors

_BATCH = 32
_MOST_REPEATS = 10  # of the validation rows, on average, to follow their weights


@torch.no_grad()
def calibrated(fitted: Fitted, validated: Fitted, calibrate: bool) -> tuple[SavedModel, HeldOut]:
    """The model, and the validation that stands for it. A user's own head that cannot change its prior stays bare."""
    counts, head = fitted.data.counts["train"], fitted.model.typed_head
    model, split = replace(fitted.model, train_counts=counts), validated.splits.val if validated.splits else None
    adjustable = "uniform" in scored_priors(head)
    carry = stand_ins(validated, fitted) if adjustable and not validated.data.began_earlier else None
    limit = validated.trainer.limit_val_batches or None
    outputs = Outputs(validated.classifier, validated.module, "validate", limit, split.units if split else None, carry)
    if carry:  # those logits are under the training mix already
        head = SoftmaxHead(len(counts), prior=head.training_mix * (torch.tensor(counts).to(head.prior) > 0))
    val = score(outputs, head, counts)
    if not adjustable:
        return model, val
    rows, units = _telling_rows(validated, len(val.labels))
    logits, labels, mix = val.logits[rows].to(head.prior.device), val.labels[rows], fitted.data.weighted or counts
    if (calibrate and len(labels)) or fitted.data.weighted:
        taken = slice(None if calibrate else 0)
        even = head.for_prior(logits[taken], "uniform").cpu()
        found = fit_correction(even, labels[taken], counts, units, follows_mix=model.uses_groups)
        model.correction = Correction(found.slope, found.offset.tolist(), mix)
        val = score(outputs, head := CalibratedHead(head, model.correction), counts)
    shift = _label_shift(model.classes, head.for_prior(logits, mix).cpu(), labels, mix, _features(fitted, rows), units)
    # Cuts are on the probabilities that `trained` gives, and a head may have learned another mix than the counts.
    scores = HeldOutScores.fit(head.under_prior(logits, "trained"), labels, units=units)
    slope = model.correction.slope if model.correction else 1.0
    shift.held_out = replace(scores, gaps=slope * carry.gaps if carry else None)
    return replace(model, shift=shift), val


def _telling_rows(validated: Fitted, count: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Of the first `count` validation rows, those to learn from, each about as often as it weighs, and their units."""
    rows = np.arange(count)
    if not (validated.splits and (split := validated.splits.val)):
        return rows, None
    # A network that never saw a class says nothing of how the one that predicts will find it.
    labels, units, seen = split.labels.numpy(), split.units, np.array(validated.data.counts["train"]) > 0
    if split.held_by is not None:
        seen = np.bincount(np.unique(np.column_stack([labels, split.held_by]), axis=0)[:, 0], minlength=len(seen)) > 1
    rows = rows[seen[labels[rows]]]
    if split.weights is not None and not np.allclose(weights := split.weights.double().numpy()[rows], 1):
        size = round(min(weights.sum() / weights.min(), _MOST_REPEATS * len(rows)))
        rows = rows[np.searchsorted(weights.cumsum(), (np.arange(size) + 0.5) / size * weights.sum())]
        units = np.arange(len(split)) if units is None else units
    return rows, None if units is None else units[rows]


def _label_shift(
    classes: list[str], logits: Tensor, labels: Tensor, mix: Any, features: Any, units: np.ndarray | None
) -> LabelShift:
    """The columns are known to be in order, and the scores will show it if the model is worse than chance."""
    names = [classes[label] for label in labels.tolist()]
    return LabelShift.fit(
        logits, names, classes=classes, prior=mix, logits=True, features=features, units=units, check_order=False
    )


def _features(fitted: Fitted, rows: np.ndarray) -> Any:
    """For these rows of the validation split: a table's columns, or else the backbone's features."""
    if fitted.splits is None or not len(rows):
        return None
    encoder, inputs, classifier = fitted.splits.encoder, fitted.splits.val.inputs, fitted.classifier
    if (columns := encoder.named_columns(inputs)) is not None:
        return columns.iloc[rows]
    found = []
    with recorded_features(fitted.model.backbone) as seen, exact_kernels():
        for indices in torch.from_numpy(rows).split(_BATCH):
            classifier.logits(encoder.scale(inputs[indices].to(classifier.device)))
            if not seen or len(seen[0]) != len(indices):
                return None  # a user's own backbone, without a last layer that takes a row per example
            found.append(seen.pop())
    return torch.cat(found)
