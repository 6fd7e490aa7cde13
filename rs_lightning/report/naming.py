"""The names of settings and metrics, and how their values are ordered and written."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from rs_lightning.display.terminal import printable

PRIORS = ("uniform", "trained")
METRICS = {
    "balanced_accuracy": "Balanced accuracy (%)",
    "accuracy": "Accuracy (%)",
    "macro_f1": "Macro F1 (%)",
    "mean_iou": "Mean IoU (%)",
    "pr_auc": "PR-AUC (%)",
    "macro_roc_auc": "Macro ROC-AUC (%)",
    "many_shot_recall": "Many-shot recall (%)",
    "medium_shot_recall": "Medium-shot recall (%)",
    "few_shot_recall": "Few-shot recall (%)",
    "calibration_error": "Calibration error (%)",
    "nll": "Negative log-likelihood",
}
CLASS_METRICS = {
    "recall": "Recall",
    "precision": "Precision",
    "iou": "IoU",
    "average_precision": "Average precision",
    "roc_auc": "ROC-AUC",
}
REPLICATE_KEYS = ("seed", "data_seed", "data.fold")
_FIRST_HEADS = ("softmax", "empirical", "responsible")


def scale(metric: str) -> int:
    """Rates are stored as fractions and shown as percentages."""
    return 1 if metric == "nll" else 100


def plus_minus(mean: float, high: float, metric: str, sign: str = "") -> str:
    if math.isnan(mean):
        return "undefined"
    factor, digits = scale(metric), 3 if metric == "nll" else 2
    text = f"{mean * factor:{sign}z.{digits}f}"
    return text if math.isnan(high) else f"{text} ± {(high - mean) * factor:.{digits}f}"


def belongs_to_head(key: str) -> bool:
    return key in ("head", "C") or key.startswith("head.")


def is_unset(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def order(values: Iterable[Any]) -> list[tuple[int, Any]]:
    """A sort key for a row of values of any type: unset, numbers, the three main heads, then other text."""

    def rank(value: Any) -> tuple[int, Any]:
        if is_unset(value):
            return 0, 0
        if is_number(value):
            return 1, value
        return (2, _FIRST_HEADS.index(value)) if value in _FIRST_HEADS else (3, str(value))

    return [rank(value) for value in values]


def show(value: Any) -> str:
    """A value as it would be typed in an override."""
    if is_unset(value):
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.12g}" if isinstance(value, float) else printable(str(value))


def describe(settings: Mapping[str, Any]) -> str:
    """Settings as overrides, without those that the head does not have."""
    used = {k: v for k, v in settings.items() if not (belongs_to_head(k) and is_unset(v))}
    return " ".join(f"{printable(key)}={show(value)}" for key, value in used.items())


def head_label(settings: Mapping[str, Any]) -> str:
    """A head and its own settings, such as `responsible C=4 memory=auto`."""
    own = {k.removeprefix("head."): v for k, v in settings.items() if belongs_to_head(k) and not is_unset(v)}
    return f"{show(own.pop('head'))} {describe(own)}".strip()


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
