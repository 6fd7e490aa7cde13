"""Every score's formula. `ClassMetrics` and `Scorer` only gather what it takes."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from rs_lightning.metrics.ranking import Curve
from rs_lightning.metrics.tallies import UNIT, Tallies
from rs_lightning.vocabulary import SHOTS, rarer_class


def class_scores(
    tallies: Tallies, curves: Iterable[Curve], train_counts: Sequence[int] | None = None
) -> dict[str, Tensor]:
    """The overall and per-class scores, in float64 on the CPU. NaN logits make those of probabilities NaN.

    `train_counts`, or else the labels, say which of two classes is the rarer.
    """
    tallies = {name: tally.cpu() for name, tally in tallies.items()}
    support, predicted, correct = tallies["per_class"].double()
    _, right, confidence = tallies["per_confidence"]
    recall, f1 = correct / support, 2 * correct / (support + predicted)
    iou = correct / (support + predicted - correct)
    valid = math.nan if tallies["invalid"] else 1
    units = support.sum() * UNIT * valid
    areas = [(curve.average_precision(), curve.roc_auc()) for curve in curves]
    average_precision, roc_auc = torch.tensor(areas, dtype=torch.float64).T * valid
    counts = train_counts or support.long().tolist()
    return {
        "accuracy": correct.sum() / support.sum(),
        "balanced_accuracy": recall[support > 0].mean(),
        "macro_f1": f1[support > 0].mean(),
        "mean_iou": iou[support > 0].mean(),
        "nll": tallies["nll"] / units,
        "calibration_error": (confidence - right * UNIT).abs().sum() / units,
        "precision": correct / predicted,
        "recall": recall,
        "f1": f1,
        "iou": iou,
        "support": support.long(),
        "pr_auc": average_precision[rarer_class(counts)].clone() if len(counts) == 2 else average_precision.nanmean(),
        "macro_roc_auc": roc_auc.nanmean(),
        "average_precision": average_precision,
        "roc_auc": roc_auc,
    }


def shot_recalls(recall: Tensor, train_counts: Sequence[int] | None) -> dict[str, Tensor]:
    """NaN without counts, or without such a class."""
    counts = torch.tensor(train_counts or [math.nan] * len(recall))
    return {name: recall[(counts >= least) & (counts <= most)].nanmean() for name, (least, most) in SHOTS.items()}
