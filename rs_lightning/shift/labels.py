"""Reading what comes with a model's outputs: labels, which are matched to its columns, and units."""

import math
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rs_lightning.errors import InputError
from rs_lightning.numerics.class_names import UNKNOWN, UNLABELLED, find_classes, flat_values, is_missing, spelling
from rs_lightning.shift.outputs import named_classes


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


def unit_codes(units: Any, rows: int) -> np.ndarray:
    """An integer for each row's unit. A row whose value is missing is a unit of its own."""
    values = flat_values(units, "units")
    if len(values) != rows:
        raise InputError(f"There are {rows} rows of outputs but {len(values)} units. Pass one value per row.")
    first: dict[Any, int] = {}
    try:
        return np.array(
            [row if is_missing(unit) else first.setdefault(unit, row) for row, unit in enumerate(values)], int
        )
    except TypeError as error:
        raise InputError(f"units must hold a name or a number for each row ({error}).") from None


def counted_mix(values: Tensor, columns: Tensor, logits: bool) -> Tensor:
    """The labels' counts, to stand in for the training mix. A class that the model rules out throughout gets 0."""
    if len(values) == 0:
        raise InputError("There are no validation rows to take the training mix from. Pass some, or prior=.")
    counts = torch.bincount(columns[columns >= 0], minlength=values.shape[1]).double().clamp(min=0.5)
    ever_possible = values.amax(0).cpu() > (-math.inf if logits else 0)
    return counts * (ever_possible if logits else ever_possible | (counts >= 1))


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
