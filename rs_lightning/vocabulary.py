"""The names of priors and metrics, for the parts that must start without torch too."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from rs_lightning.errors import InputError, suggestion

NAMED_PRIORS = ("trained", "uniform", "estimate")
MIX_PRIORS = (*NAMED_PRIORS, "known")  # under which a test mix is scored
OVERALL = (
    *("accuracy", "balanced_accuracy", "macro_f1", "mean_iou"),
    *("pr_auc", "macro_roc_auc", "nll", "calibration_error"),
)
PER_CLASS = ("precision", "recall", "f1", "iou", "average_precision", "roc_auc", "support")
# Each is over the classes with so many training examples.
SHOTS = {"many_shot_recall": (101, math.inf), "medium_shot_recall": (20, 100), "few_shot_recall": (0, 19)}
LOWER_IS_BETTER = ("nll", "calibration_error")
MOST_CLASSES_LOGGED = 20
MOST_DENSE_CLASSES = 5000  # in a dense confusion matrix, which then takes 300 MB of result.json


def check_prior_name(name: str, setting: str = "prior", otherwise: str = "shares") -> None:
    if name not in NAMED_PRIORS:
        choices = ", ".join(NAMED_PRIORS)
        raise InputError(f"{setting} takes {choices} or {otherwise}, not {name!r}.{suggestion(name, NAMED_PRIORS)}")


def rarer_class(counts: Sequence[int]) -> int:
    """Which of two classes `pr_auc` is about. Of two equal ones it is the second, as in scikit-learn."""
    return 0 if counts[0] < counts[1] else 1


def flat_scores(scores: Mapping[str, Any], classes: Sequence[str]) -> dict[str, float]:
    """One prior's scores, as in result.json, under the names that are logged. An undefined one is NaN."""
    flat = {name: scores.get(name) for name in OVERALL}
    flat |= {name: scores[name] for name in SHOTS if scores.get(name) is not None}
    recalls = [recall for recall in scores.get("recall", ()) if recall is not None and not math.isnan(recall)]
    flat["worst_recall"] = min(recalls, default=None)
    for name in PER_CLASS if len(classes) <= MOST_CLASSES_LOGGED else ():
        flat |= {f"{name}/{label}": value for label, value in zip(classes, scores.get(name, ()), strict=False)}
    return {name: math.nan if value is None else float(value) for name, value in flat.items()}
