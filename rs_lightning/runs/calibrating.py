"""What a saved model learns from the validation split."""

from dataclasses import replace
from typing import Any

import torch

from rs_lightning.heads.foreign import as_head
from rs_lightning.prediction.last_features import recorded_features
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.runs.assemble import Assembly
from rs_lightning.runs.scoring import HeldOut
from rs_lightning.shift.held_out import HeldOutScores
from rs_lightning.shift.label_shift import LabelShift
from rs_lightning.tensors import exact_kernels

_BATCH = 32


@torch.no_grad()
def calibrated(whole: SavedModel, parts: Assembly, counts: list[int], validation: HeldOut) -> SavedModel:
    """A user's own head that cannot change its prior gets no calibration."""
    whole, head = replace(whole, train_counts=counts), as_head(whole.head)
    try:
        logits = head.for_prior(validation.logits.to(head.prior.device), counts).cpu()
    except ValueError:
        return whole
    labels = [whole.classes[label] for label in validation.labels.tolist()]
    features = _features(whole, parts, len(labels)) if labels else None
    shift = LabelShift.fit(logits, labels, classes=whole.classes, prior=counts, logits=True, features=features)
    del logits  # with many classes, a second copy would be large
    # Cuts are on the probabilities that `trained` gives, and a head may have learned another mix than the counts.
    as_trained = head.under_prior(validation.logits.to(head.prior.device), "trained")
    shift.held_out = HeldOutScores.fit(as_trained, validation.labels)
    return replace(whole, shift=shift)


def _features(whole: SavedModel, parts: Assembly, rows: int) -> Any:
    """For the first `rows` of the validation split: a table's columns, or else the backbone's features."""
    if parts.data is None:
        return None
    encoder, inputs = parts.data.encoder, parts.data.val.inputs
    if (columns := encoder.named_columns(inputs)) is not None:
        return columns.iloc[:rows]
    found = []
    with recorded_features(whole.backbone) as seen, exact_kernels():
        for indices in torch.arange(rows).split(_BATCH):
            parts.model.logits(encoder.scale(inputs[indices].to(parts.model.device)))
            if not seen or len(seen[0]) != len(indices):
                return None  # a user's own backbone, without a last layer that takes a row per example
            found.append(seen.pop())
    return torch.cat(found)
