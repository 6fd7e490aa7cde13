"""Logits and labels of any shape that `cross_entropy` takes, as rows."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from rs_lightning.errors import InputError

_LOGITS_AT_ONCE = 1_000_000


class Samples(NamedTuple):
    """Rows that do not count are marked and not removed, since removing them would wait for the device."""

    logits: Tensor  # (N, K)
    labels: Tensor  # a soft label's likeliest class; 0 where the row does not count
    counted: Tensor
    soft: Tensor | None = None
    decided: Tensor | None = None  # the predicted classes, if they are not the likeliest
    per_row: bool = True  # False for pixels and the like, which have several labels to an example
    labels_per_example: int = 1  # an example's labels are consecutive rows, and one unit
    # Rows with one code, in any batch, are not independent. Pixels and the like may have a code per example.
    units: Tensor | None = None

    def counted_index(self) -> slice | Tensor:
        """Picks the rows that count, without a copy if all do. This does wait for the device."""
        return slice(None) if self.counted.all() else self.counted

    def counted_rows(self) -> tuple[Tensor, Tensor]:
        """Their logits and labels."""
        rows = self.counted_index()
        return self.logits[rows], self.labels[rows]


def counted_samples(logits: Tensor, target: Tensor, ignore_index: int) -> Tensor:
    """The mask of samples with a label. A soft label of all zeros is no label."""
    soft = target.is_floating_point()
    if target.shape != (logits.shape if soft else logits.shape[:1] + logits.shape[2:]):
        raise InputError(
            f"Labels of type {target.dtype} and shape {tuple(target.shape)} do not fit logits of shape "
            f"{tuple(logits.shape)}. Give integer class indices without the class dimension, or probabilities with it. "
            "The logits' classes go on dim 1: for (N, T, K), make the backbone return logits.movedim(-1, 1)."
        )
    return target.sum(1) > 0 if soft else target.long() != ignore_index  # in 8 bits, -100 would equal 156


def as_samples(logits: Tensor, target: Tensor, classes: int, ignore_index: int, mask: Tensor | None = None) -> Samples:
    if logits.ndim < 2 or logits.shape[1] != classes:
        raise InputError(f"Expected logits of shape (N, {classes}, ...), got {tuple(logits.shape)}.")
    counted = counted_samples(logits, target, ignore_index)
    if mask is not None and (mask.dtype != torch.bool or mask.shape != counted.shape):
        raise InputError(
            f"mask must be boolean, of shape {tuple(counted.shape)}. Got {mask.dtype}, {tuple(mask.shape)}."
        )
    counted = (counted if mask is None else counted & mask).reshape(-1)
    soft = target.movedim(1, -1).reshape(-1, classes) if target.is_floating_point() else None
    labels = target.reshape(-1).long() if soft is None else soft.argmax(1)
    rows = logits.detach().movedim(1, -1).reshape(-1, classes)
    return Samples(
        rows, labels * counted, counted, soft, per_row=logits.ndim == 2, labels_per_example=logits.shape[2:].numel()
    )


def row_blocks(logits: Tensor, *others: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Scoring makes several copies of its logits, so a batch with thousands of classes goes in parts."""
    rows = max(1, _LOGITS_AT_ONCE // logits.shape[1]) if logits.ndim == 2 else max(1, len(logits))
    return zip(*(tensor.split(rows) for tensor in (logits, *others)), strict=True)


def check_labels(labels: Tensor, classes: int) -> None:
    if (outside := labels[(labels < 0) | (labels >= classes)]).numel():
        raise InputError(
            f"Labels must run from 0 to {classes - 1}, got {int(outside[0])}. To skip it, pass it as ignore_index."
        )
