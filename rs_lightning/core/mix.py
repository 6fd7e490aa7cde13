"""Class mixes: reading the user's, and taking logs of them safely."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from rs_lightning.errors import InputError

Mix: TypeAlias = Tensor | np.ndarray | Sequence[float]

FLOOR = torch.finfo(torch.float32).eps
"""The least share in training. A share of zero could never grow, and would make the loss infinite."""


def as_shares(mix: Mix, num_classes: int) -> Tensor:
    """Counts or shares as float64 shares on the CPU."""
    expected = f"prior must be {num_classes} counts or shares, one per class"
    try:
        values = mix.detach() if isinstance(mix, Tensor) else np.array(mix, dtype=np.float64)
        shares = torch.as_tensor(values, device="cpu").double()
    except (TypeError, ValueError) as error:
        raise InputError(f"{expected}, got {mix!r}.") from error
    if shares.shape != (num_classes,):
        raise InputError(
            f"{expected}, got shape {tuple(shares.shape)}. "
            f"To count labels, use torch.bincount(labels, minlength={num_classes})."
        )
    if not (shares.isfinite().all() and (shares >= 0).all() and shares.sum() > 0):
        raise InputError(f"{expected}: finite, none negative and not all zero. Got {shares.tolist()}.")
    return shares / shares.sum()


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
