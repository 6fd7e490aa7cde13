"""Checking a model's outputs, and matching labels to its columns."""

import math
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rs_lightning.errors import InputError
from rs_lightning.solver.likelihood import bad_row
from rs_lightning.tensors import as_tensor

_SUM_TOLERANCE = 0.05  # probabilities that were rounded for a file, or held in bfloat16, still pass


def read_outputs(outputs: Any, logits: bool, columns: int | None = None) -> Tensor:
    """The outputs as an (N, K) tensor. A vector is the second of two classes, as binary models give it."""
    values = as_tensor(outputs, "outputs").detach()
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


def log_probabilities(values: Tensor, logits: bool) -> Tensor:
    """Float64 logs, normalised over the columns given. A row with nothing left in them is -inf throughout."""
    logs = values.double() if logits else values.double().log()
    return logs.log_softmax(1).nan_to_num_(nan=-math.inf, neginf=-math.inf)


def _plain_list(values: Any, name: str) -> list[Any]:
    array = np.asarray(values.cpu() if isinstance(values, Tensor) else values, dtype=object)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name} must be a flat list of class names or numbers, but has shape {array.shape}.")
    items = [item.item() if isinstance(item, np.generic) else item for item in array]
    for position, item in enumerate(items):
        if not isinstance(item, str | int | float) or item != item:
            raise InputError(f"Entry {position} of {name} is {item!r}, not text or a number. Drop or mend it.")
    return items


def label_columns(labels: Any, classes: Any, shape: torch.Size) -> tuple[list[Any], Tensor]:
    """The columns' classes, and each label's column: -1 for a class that the model does not know."""
    rows, columns = shape
    labels = _plain_list(labels, "labels")
    if len(labels) != rows:
        raise InputError(f"There are {rows} rows of outputs but {len(labels)} labels. Pass one label per row.")
    seen = set(labels)
    names = _guess_classes(seen, columns) if classes is None else _plain_list(classes, "classes")
    if len(names) != columns or len(set(names)) != columns:
        raise InputError(f"classes must name each of the {columns} columns once, but has {len(set(names))} names.")
    column = {name: index for index, name in enumerate(names)}
    if all(isinstance(name, str) for name in names) and seen <= set(range(columns)):
        column = {index: index for index in range(columns)}
    unknown = sorted(seen - column.keys(), key=str)
    if unknown and len(unknown) == len(seen):
        raise InputError(f"No label is among the classes: labels are like {unknown[:3]}, classes like {names[:3]}.")
    if unknown:
        warnings.warn(f"Ignoring the rows of {len(unknown)} labels that have no column: {unknown[:5]}.", stacklevel=3)
    return names, torch.tensor([column.get(label, -1) for label in labels], dtype=torch.long)


def _guess_classes(seen: set[Any], columns: int) -> list[Any]:
    if len(seen) == columns and len({isinstance(label, str) for label in seen}) == 1:
        return sorted(seen)  # scikit-learn's order
    if seen <= set(range(columns)):
        return list(range(columns))
    raise InputError(
        f"Cannot match {len(seen)} distinct labels to {columns} columns. Pass classes=, such as model.classes_."
    )
