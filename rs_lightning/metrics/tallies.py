"""The sums over samples that most scores follow from. They add up over batches and ranks."""

from collections.abc import Mapping

import torch
from torch import Tensor

from rs_lightning.metrics.samples import Samples

_CONFIDENCE_BINS = 15
_LARGEST_NLL = 100.0  # a class with no share has probability 0, and one example of it would hide all the others
# Sums are kept in fixed point: integers survive a cast of the model to half precision, and add in any order.
UNIT = 2**24

Tallies = Mapping[str, Tensor]


def empty_tallies(classes: int) -> dict[str, Tensor]:
    shapes = {
        "per_class": (3, classes),  # rows that are of the class, are predicted as it, and both
        "per_confidence": (3, _CONFIDENCE_BINS),  # rows, those whose likeliest class is right, and their confidence
        "nll": (),
        "invalid": (),
    }
    return {name: torch.zeros(shape, dtype=torch.long) for name, shape in shapes.items()}


def add_tallies(tallies: Tallies, samples: Samples, predicted: Tensor) -> None:
    """In place, in float32, and without waiting for the device."""
    logits, labels, counted, soft = samples.logits, samples.labels, samples.counted, samples.soft
    ones, log_probabilities = counted.long(), logits.float().log_softmax(1)
    support, predictions, correct = tallies["per_class"]
    support.index_add_(0, labels, ones)
    predictions.index_add_(0, predicted, ones)
    correct.index_add_(0, labels, ones * (predicted == labels))

    if soft is None:
        nll = -log_probabilities.gather(1, labels[:, None])[:, 0].clamp_min(-_LARGEST_NLL)
    else:
        nll = -(log_probabilities.clamp_min(-_LARGEST_NLL) * soft).sum(1)
    tallies["nll"].add_((_fixed_point(nll) * ones).sum())

    log_confidence, likeliest = log_probabilities.max(1)
    confidence, right = log_confidence.exp(), (likeliest == labels).long()
    places = (confidence.nan_to_num(0.0) * _CONFIDENCE_BINS).long().clamp_max(_CONFIDENCE_BINS - 1)
    tallies["per_confidence"].index_add_(1, places, torch.stack([ones, right, _fixed_point(confidence)]) * ones)
    tallies["invalid"].add_((log_confidence.isnan() & counted).sum())


def _fixed_point(values: Tensor) -> Tensor:
    return (values.float().nan_to_num(0.0) * UNIT).round().long()
