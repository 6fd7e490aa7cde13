"""Checking a model's outputs, and matching labels to its columns."""

import math
import warnings
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rs_lightning.errors import InputError
from rs_lightning.numerics.class_names import UNKNOWN, UNLABELLED, find_classes, flat_values, is_missing, spelling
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


def _plain_list(values: Any, name: str, *, gaps: bool = False) -> list[Any]:
    """With `gaps`, a missing entry is None."""
    items = [item.item() if isinstance(item, np.generic) else item for item in flat_values(values, name)]
    for position, item in enumerate(items):
        if gaps and is_missing(item):
            items[position] = None
        elif isinstance(item, bytes):
            items[position] = item.decode(errors="backslashreplace")
        elif not isinstance(item, str | int | float) or item != item:
            raise InputError(f"Entry {position} of {name} is {item!r}, not text or a number. Drop or mend it.")
    return items


def _one_per_row(labels: Any, rows: int, *, gaps: bool) -> list[Any]:
    labels = _plain_list(labels, "labels", gaps=gaps)
    if len(labels) != rows:
        raise InputError(f"There are {rows} rows of outputs but {len(labels)} labels. Pass one label per row.")
    return labels


def stated_classes(outputs: Any, labels: Any, classes: Any) -> list[Any] | None:
    """As the user lists them, or else as a data frame's columns name the labels."""
    if classes is not None:
        return _plain_list(classes, "classes")
    return named_classes(outputs, set(_plain_list(labels, "labels"))) if hasattr(outputs, "columns") else None


def label_columns(labels: Any, classes: list[Any] | None, shape: torch.Size) -> tuple[list[Any], Tensor]:
    """The columns' classes, and each label's column: UNKNOWN for a class that the model does not know."""
    rows, columns = shape
    labels = _one_per_row(labels, rows, gaps=False)
    seen = set(labels)
    names = _guess_classes(seen, columns) if classes is None else classes
    if len(names) != columns or len(set(names)) != columns:
        raise InputError(f"classes must name each of the {columns} columns once, but has {len(set(names))} names.")
    column = _match(seen, names)
    if unknown := sorted(seen - column.keys(), key=str):
        warnings.warn(f"Ignoring the rows of {len(unknown)} labels that have no column: {unknown[:5]}.", stacklevel=3)
    return names, torch.tensor([column.get(label, UNKNOWN) for label in labels], dtype=torch.long)


def partial_label_columns(labels: Any, classes: list[Any], rows: int) -> tuple[Tensor, list[Any]]:
    """Each row's column, which is UNLABELLED where its label is missing, and the labels that have no column."""
    labels = _one_per_row(labels, rows, gaps=True)
    seen = set(labels) - {None}
    column = _match(seen, classes) | {None: UNLABELLED}
    unknown = sorted(seen - column.keys(), key=str)
    return torch.tensor([column.get(label, UNKNOWN) for label in labels], dtype=torch.long), unknown


def _match(seen: set[Any], names: list[Any]) -> dict[Any, int]:
    """Labels name their classes, as 1 names "1". Only if they do not all do so may they be the columns' numbers."""
    labels = list(seen)
    found = find_classes(labels, names, spelling).tolist()
    column = {label: code for label, code in zip(labels, found, strict=True) if code != UNKNOWN}
    if len(column) < len(seen) and all(isinstance(name, str) for name in names) and seen <= set(range(len(names))):
        return {label: int(label) for label in seen}
    if seen and not column:
        like = sorted(seen, key=str)[:3]
        raise InputError(f"No label is among the classes: labels are like {like}, classes like {names[:3]}.")
    return column


def _guess_classes(seen: set[Any], columns: int) -> list[Any]:
    if len(seen) == columns and len({isinstance(label, str) for label in seen}) == 1:
        return sorted(seen)  # scikit-learn's order
    if seen <= set(range(columns)):
        if len(seen) > 1 and 0 not in seen:
            raise InputError(
                f"No label is 0, so the {columns} columns may stand for the classes from 0 or from 1. Pass classes=."
            )
        return list(range(columns))
    raise InputError(
        f"Cannot match {len(seen)} distinct labels to {columns} columns. Pass classes=, such as model.classes_."
    )
