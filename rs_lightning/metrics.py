"""Per-class and overall metrics in one torchmetrics object."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from rs_lightning.errors import InputError

OVERALL = ("accuracy", "balanced_accuracy", "macro_f1", "nll", "calibration_error")
PER_CLASS = ("precision", "recall", "f1", "support")
MOST_CLASSES_LOGGED = 20

_BINS = 15
_LARGEST_NLL = 100.0  # a class with no share has probability 0, and one example of it would hide all the others
# Sums are kept in fixed point: integers survive a cast of the model to half precision, and add in any order.
_UNIT = 2**24


class ClassMetrics(Metric):
    """Precision, recall, F1 and support per class, with the overall scores and the confusion matrix.

    An undefined rate is NaN, and averages over classes leave out those without examples. Logits may have any shape
    that `cross_entropy` takes. A soft label counts as its likeliest class, except in the NLL.

    >>> metrics = ClassMetrics(["ok", "fraud"])
    >>> metrics.update(torch.tensor([[2.0, 0.0], [1.0, 0.0], [0.0, 3.0]]), torch.tensor([0, 1, 1]))
    >>> metrics.scalars()["recall/fraud"]
    0.5
    """

    higher_is_better = None
    is_differentiable = False
    full_state_update = False

    confusion: Tensor
    nll: Tensor
    overconfidence: Tensor  # per confidence bin, the sum of confidence minus correctness
    invalid: Tensor

    def __init__(self, classes: int | Sequence[str], *, ignore_index: int = -100, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.classes = [str(name) for name in (classes if isinstance(classes, Iterable) else range(classes))]
        self.ignore_index = ignore_index
        count = len(self.classes)
        for name, shape in (("confusion", (count, count)), ("nll", ()), ("overconfidence", (_BINS,)), ("invalid", ())):
            self.add_state(name, torch.zeros(shape, dtype=torch.long), dist_reduce_fx="sum")

    def update(self, logits: Tensor, target: Tensor, mask: Tensor | None = None) -> None:
        count = len(self.classes)
        if logits.ndim < 2 or logits.shape[1] != count:
            raise InputError(f"Expected logits of shape (N, {count}, ...), got {tuple(logits.shape)}.")
        keep = counted_samples(logits, target, self.ignore_index)
        if mask is not None and (mask.dtype != torch.bool or mask.shape != keep.shape):
            raise InputError(
                f"mask must be boolean, of shape {tuple(keep.shape)}. Got {mask.dtype}, {tuple(mask.shape)}."
            )
        keep = (keep if mask is None else keep & mask).reshape(-1)
        log_probabilities = logits.movedim(1, -1).reshape(-1, count).float().log_softmax(1)
        soft = target.movedim(1, -1).reshape(-1, count) if target.is_floating_point() else None
        labels = target.reshape(-1).long() if soft is None else soft.argmax(1)
        log_probabilities, labels = log_probabilities[keep], labels[keep]
        if (outside := labels[(labels < 0) | (labels >= count)]).numel():
            raise InputError(
                f"Labels must run from 0 to {count - 1}, got {int(outside[0])}. To skip it, pass it as ignore_index."
            )

        losses = (-log_probabilities).clamp_max(_LARGEST_NLL)
        nll = losses.gather(1, labels[:, None]) if soft is None else (losses * soft[keep]).sum(1)
        log_confidence, predicted = log_probabilities.max(1)
        confidence = log_confidence.exp().nan_to_num(0.0)
        bins = (confidence * _BINS).long().clamp_max(_BINS - 1)
        self.confusion.view(-1).index_add_(0, labels * count + predicted, torch.ones_like(labels))
        self.nll += _fixed_point(nll).sum()
        self.overconfidence.index_add_(0, bins, _fixed_point(confidence - (predicted == labels).float()))
        self.invalid += log_confidence.isnan().sum()

    def compute(self) -> dict[str, Tensor]:
        """Tensors on the CPU. The rows of `confusion` are the true classes."""
        confusion = self.confusion.to("cpu", copy=True)
        support, predicted, correct = confusion.sum(1), confusion.sum(0), confusion.diagonal().double()
        recall, f1 = correct / support, 2 * correct / (support + predicted)
        units = support.sum().double() * _UNIT * (torch.nan if self.invalid else 1)
        return {
            "accuracy": correct.sum() / support.sum(),
            "balanced_accuracy": recall[support > 0].mean(),
            "macro_f1": f1[support > 0].mean(),
            "nll": self.nll.cpu() / units,
            "calibration_error": self.overconfidence.cpu().abs().sum() / units,
            "precision": correct / predicted,
            "recall": recall,
            "f1": f1,
            "support": support,
            "confusion": confusion,
        }

    def scalars(self) -> dict[str, float]:
        """Flat values for `log_dict`: the overall scores, the worst recall, and up to 20 classes by name."""
        scores = self.compute()
        recalls = scores["recall"][scores["support"] > 0]
        flat = {name: float(scores[name]) for name in OVERALL}
        flat["worst_recall"] = min(recalls.tolist(), default=torch.nan)
        if len(self.classes) <= MOST_CLASSES_LOGGED:
            for name in PER_CLASS:
                flat |= {f"{name}/{c}": float(v) for c, v in zip(self.classes, scores[name].reshape(-1), strict=True)}
        return flat


def counted_samples(logits: Tensor, target: Tensor, ignore_index: int) -> Tensor:
    """The mask of samples with a label. A soft label of all zeros is no label."""
    soft = target.is_floating_point()
    if target.shape != (logits.shape if soft else logits.shape[:1] + logits.shape[2:]):
        raise InputError(
            f"Labels of type {target.dtype} and shape {tuple(target.shape)} do not fit logits of shape "
            f"{tuple(logits.shape)}. Give integer class indices without the class dimension, or probabilities with it."
        )
    return target.sum(1) > 0 if soft else target != ignore_index


def _fixed_point(values: Tensor) -> Tensor:
    return (values.nan_to_num(0.0) * _UNIT).round().long()
