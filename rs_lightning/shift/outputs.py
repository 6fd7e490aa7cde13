"""Checking a model's outputs, and reading them as tensors."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from rs_lightning.errors import InputError
from rs_lightning.numerics.class_names import find_classes, spelling
from rs_lightning.numerics.tensors import as_tensor
from rs_lightning.solver.likelihood import bad_row, for_float64

_SUM_TOLERANCE = 0.05  # probabilities that were rounded for a file, or held in bfloat16, still pass


def named_classes(outputs: Any, classes: Collection[Any]) -> list[Any] | None:
    """The class of each column, if this is a data frame whose columns name them all. A default 0, 1, 2 names none."""
    names = list(getattr(outputs, "column_names", getattr(outputs, "columns", ())))
    if names == list(range(len(names))) or len(names) != len(classes):
        return None
    known = list(classes)
    for spelled in (names, [str(name).removeprefix("p_") for name in names]):  # the second as rs-predict writes them
        found = find_classes(spelled, known, spelling).tolist()
        if sorted(found) == list(range(len(known))):
            return [known[code] for code in found]
    return None


def read_outputs(outputs: Any, logits: bool, classes: Sequence[Any] | None = None) -> Tensor:
    """The outputs as an (N, K) tensor. A vector is the second of two classes, as binary models give it."""
    values = for_float64(as_tensor(outputs, "outputs").detach())
    columns = None if classes is None else len(classes)
    if classes and (named := named_classes(outputs, classes)):
        places = {name: place for place, name in enumerate(named)}
        values = values[:, [places[name] for name in classes]]
    if values.ndim == 1 and columns in (None, 2):
        values = values.double()
        values = torch.stack([torch.zeros_like(values) if logits else 1 - values, values], 1)
    if values.ndim != 2 or values.shape[1] == 0 or columns not in (None, values.shape[1]):
        raise InputError(
            f"outputs must have shape (rows, {columns or 'classes'}), a column per class, not {tuple(values.shape)}."
        )
    top = values.amax(1)
    if not top.isfinite().all():
        row = int((~top.isfinite()).nonzero()[0])
        raise bad_row(row, float(top[row]))
    if not logits:
        bad = (values.amin(1) < 0) | ((values.sum(1) - 1).abs() > _SUM_TOLERANCE)
        if bad.any():
            raise InputError(
                f"Row {int(bad.nonzero()[0])} does not hold probabilities, which are not negative and sum to 1. "
                "Pass predict_proba's output, or fit with logits=True for logits and log-probabilities."
            )
    return values


def like_outputs(values: Tensor, outputs: Any) -> Any:
    """An array for an array, and a tensor on the same device for a tensor: in float32 if it has no float64."""
    if not isinstance(outputs, Tensor):
        return values.numpy()
    return values if values.device == outputs.device else values.float().to(outputs.device)


def log_probabilities(values: Tensor, logits: bool) -> Tensor:
    """Float64 logs, normalised over the columns given. A row with nothing left in them is -inf throughout."""
    logs = values.double() if logits else values.double().log()
    return logs.log_softmax(1).nan_to_num_(nan=-math.inf, neginf=-math.inf)
