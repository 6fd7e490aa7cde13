"""Backbones that look at the training rows before they are trained."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from torch import Tensor


@dataclass(frozen=True)
class TrainingRows:
    inputs: Callable[[Tensor], Tensor]  # from indices to a batch, as the backbone gets it
    labels: Tensor
    seed: int


@runtime_checkable
class StartsFromRows(Protocol):
    def start_from_rows(self, rows: TrainingRows | None) -> None:
        """`rows` is None where the user's own DataModule holds the data."""
