"""Class mixes: reading the user's, and adding their logs to logits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from rs_lightning.errors import InputError, suggestion
from rs_lightning.numerics.tensors import nonnegative

Mix: TypeAlias = Tensor | np.ndarray | Sequence[float] | Mapping[Any, float]

FLOOR = torch.finfo(torch.float32).eps
"""The least share in training. A share of zero could never grow, and would make the loss infinite."""


def as_shares(mix: Mix, classes: int | Sequence[Any], name: str = "prior") -> Tensor:
    """Counts or shares as float64 shares on the CPU. `classes` is their names, or their number if they have none.

    The mix is in the classes' order, or by class in a dict or a pandas Series, where a class left out gets no share.
    """
    known = range(classes) if isinstance(classes, int) else classes
    if hasattr(mix, "keys") and not _is_positional(mix, classes, name):
        named: dict[Any, Any] = dict(mix)
        if unknown := sorted(named.keys() - set(known), key=str):
            hint = suggestion(str(unknown[0]), map(str, known))
            raise InputError(f"{name} names {unknown[0]!r}, but the classes are like {list(known[:3])}.{hint}")
        mix = [named.get(key, 0) for key in known]
    if isinstance(mix, Tensor) and mix.is_meta:
        raise InputError(f'{name} was made on the meta device, so it has no values. Give a list, or add device="cpu".')
    try:
        counts = nonnegative(mix, name, len(known), "cpu").detach()
    except InputError as error:
        hint = f"It takes a count or share per class, such as torch.bincount(labels, minlength={len(known)})."
        raise InputError(f"{error} {hint}") from None
    if not counts.any():
        raise InputError(f"{name} is zero for every class. Give at least one a positive share.")
    return counts / counts.sum()


def _is_positional(mix: Any, classes: int | Sequence[Any], name: str) -> bool:
    """Whether this is a Series whose index does not name the classes."""
    if isinstance(mix, Mapping):
        return False
    if not isinstance(classes, int):
        return list(mix.index) == list(range(len(mix))) and not set(mix.index) <= set(classes)
    if not mix.index.is_monotonic_increasing:
        raise InputError(f"{name} is a Series out of the classes' order, as value_counts() gives. Add .sort_index().")
    return True


def floored_log(shares: Tensor) -> Tensor:
    return torch.where(shares > 0, shares, FLOOR).log()


def add_per_class(logits: Tensor, offset: Tensor) -> Tensor:
    """Add a (K,) offset along the class dimension, keeping the logits' dtype."""
    if logits.ndim > 2:
        offset = offset.view(-1, *[1] * (logits.ndim - 2))
    return logits + offset.to(logits.dtype)


@dataclass(frozen=True)
class Adjustment:
    """`slope · logits + offset`: all that a prior or a calibration does to logits.

    >>> Adjustment(2.0, torch.tensor([0.0, 1.0]))(torch.ones(1, 2))
    tensor([[2., 3.]])
    """

    slope: float
    offset: Tensor  # (K,)

    def __call__(self, logits: Tensor) -> Tensor:
        return add_per_class(self.slope * logits, self.offset.to(logits))

    def then(self, other: "Adjustment") -> "Adjustment":
        """This adjustment followed by the other, as one."""
        return Adjustment(other.slope * self.slope, other.slope * self.offset + other.offset)
