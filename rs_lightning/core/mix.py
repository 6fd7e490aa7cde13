"""Class mixes: reading the user's, and taking logs of them safely."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from rs_lightning.core import arrays
from rs_lightning.errors import InputError

Mix: TypeAlias = Tensor | np.ndarray | Sequence[float] | Mapping[int, float]

FLOOR = torch.finfo(torch.float32).eps
"""The least share in training. A share of zero could never grow, and would make the loss infinite."""


def as_shares(mix: Mix, num_classes: int) -> Tensor:
    """Counts or shares as float64 shares on the CPU."""
    if isinstance(mix, Mapping) and set(mix) <= set(range(num_classes)):
        mix = [mix.get(label, 0) for label in range(num_classes)]
    if not getattr(getattr(mix, "index", None), "is_monotonic_increasing", True):
        raise InputError("prior is a Series out of the classes' order, as value_counts() gives. Add .sort_index().")
    try:
        return arrays.shares(mix, "prior", num_classes, "cpu")
    except InputError as error:
        hint = f"It takes a count or share per class, such as torch.bincount(labels, minlength={num_classes})."
        raise InputError(f"{error} {hint}") from None


def floored_log(shares: Tensor) -> Tensor:
    return torch.where(shares > 0, shares, FLOOR).log()


def cast(values: Tensor, dtype: torch.dtype) -> Tensor:
    """`to` takes microseconds even when it has nothing to do, which shows on a small batch."""
    return values if values.dtype == dtype else values.to(dtype)


def add_per_class(logits: Tensor, offset: Tensor) -> Tensor:
    """Add a (K,) offset along the class dimension, keeping the logits' dtype."""
    if logits.ndim > 2:
        offset = offset.view(-1, *[1] * (logits.ndim - 2))
    return logits + cast(offset, logits.dtype)
