"""Stage 5: score the held-out splits on one device, and calibrate the model by the validation split."""

from dataclasses import replace
from typing import Any

import torch

from rs_lightning.config.settings import Config
from rs_lightning.numerics.tensors import exact_kernels
from rs_lightning.prediction.last_features import recorded_features
from rs_lightning.run.mixes import score_mixes
from rs_lightning.run.scoring import HeldOut, score
from rs_lightning.run.values import Examples, Fitted, Scored
from rs_lightning.shift.held_out import HeldOutScores
from rs_lightning.shift.label_shift import LabelShift

_BATCH = 32


def evaluate(config: Config, fitted: Fitted, data: Examples) -> Scored:
    classifier, module, trainer, counts = fitted.classifier, fitted.module, fitted.trainer, data.counts["train"]
    classifier.to(trainer.strategy.root_device).float().eval()
    if fitted.splits:
        module.trainer = None  # no longer shared out over ranks
    val = score(classifier, module, "validate", counts, trainer.limit_val_batches or None)
    model = replace(fitted.model, train_counts=counts, shift=_calibration(fitted, counts, val))
    if fitted.splits and not fitted.splits.test:
        return Scored(model, fitted, val, test=None)
    limit = int(config.trainer.fast_dev_run) or config.trainer.limit_test_batches
    test = score(classifier, module, "test", counts, limit)
    return Scored(model, fitted, val, test, score_mixes(model, test, config.test_mixes, config.data_seed))


@torch.no_grad()
def _calibration(fitted: Fitted, counts: list[int], val: HeldOut) -> LabelShift | None:
    """A user's own head that cannot change its prior gets none."""
    classes, head = fitted.model.classes, fitted.model.typed_head
    try:
        logits = head.for_prior(val.logits.to(head.prior.device), counts).cpu()
    except ValueError:
        return None
    labels = [classes[label] for label in val.labels.tolist()]
    features = _features(fitted, len(labels)) if labels else None
    shift = LabelShift.fit(logits, labels, classes=classes, prior=counts, logits=True, features=features)
    del logits  # with many classes, a second copy would be large
    # Cuts are on the probabilities that `trained` gives, and a head may have learned another mix than the counts.
    shift.held_out = HeldOutScores.fit(head.under_prior(val.logits.to(head.prior.device), "trained"), val.labels)
    return shift


def _features(fitted: Fitted, rows: int) -> Any:
    """For the first `rows` of the validation split: a table's columns, or else the backbone's features."""
    if fitted.splits is None:
        return None
    encoder, inputs, classifier = fitted.splits.encoder, fitted.splits.val.inputs, fitted.classifier
    if (columns := encoder.named_columns(inputs)) is not None:
        return columns.iloc[:rows]
    found = []
    with recorded_features(fitted.model.backbone) as seen, exact_kernels():
        for indices in torch.arange(rows).split(_BATCH):
            classifier.logits(encoder.scale(inputs[indices].to(classifier.device)))
            if not seen or len(seen[0]) != len(indices):
                return None  # a user's own backbone, without a last layer that takes a row per example
            found.append(seen.pop())
    return torch.cat(found)
