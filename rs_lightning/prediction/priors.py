"""Priors, costs and class names, as users give them."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from rs_lightning.data.inputs import FileOptions
from rs_lightning.data.labels import known_labels
from rs_lightning.data.tables.files import Table
from rs_lightning.data.tables.rows import Rows
from rs_lightning.errors import InputError, suggestion
from rs_lightning.mix import as_shares
from rs_lightning.shift.decisions_costs import COLUMNS


def spelled(names: Sequence[Any], classes: Sequence[str]) -> list[str]:
    """Each name as the model spells it, or as it is if the model has no such class."""
    # Our own output quotes a name such as =A1 for spreadsheets.
    unquoted = [name.removeprefix("'") if isinstance(name, str) else name for name in names]
    codes, quoted = (known_labels(np.fromiter(each, object), classes) for each in (names, unquoted))
    codes = np.where(codes < 0, quoted, codes)
    return [classes[code] if code >= 0 else str(name) for name, code in zip(names, codes, strict=True)]


def given_shares(prior: Any, classes: Sequence[str]) -> Tensor:
    """Counts or shares, by class name or in the classes' order."""
    if isinstance(prior, Mapping | pd.Series):
        prior = by_class_name(prior.items(), classes, "prior")
    return as_shares(prior, classes)


def by_class_name(mix: Iterable[tuple[Any, Any]], classes: Sequence[str], origin: str) -> dict[str, Any]:
    """Shares under the model's spelling of its classes. All must be named: one left out would never be predicted."""
    pairs, known = list(mix), set(classes)
    named: dict[str, Any] = {}
    for name, (_, share) in zip(spelled([key for key, _ in pairs], classes), pairs, strict=True):
        if name not in known:
            raise InputError(f"{origin} names {name!r}, which is not a class of this model.{suggestion(name, classes)}")
        if name in named:
            raise InputError(f"{origin} names the class {name!r} twice. Give each class one share.")
        named[name] = share
    if missing := [name for name in classes if name not in named]:
        raise InputError(f"{origin} has no share for {', '.join(map(repr, missing[:10]))}. Give 0 to rule a class out.")
    return named


def read_prior(path: Path, classes: Sequence[str], options: FileOptions) -> Mapping[str, float]:
    """A table with the columns `class` and `share`. Counts and percentages will do as shares."""
    rows = _read(path, ["class", "share"], options)
    shares = rows.numbers("share")
    if (wrong := ~(shares >= 0)).any():
        raise InputError(f"{rows.complaint('share', int(wrong.argmax()))} is no share. Write a number of 0 or more.")
    return by_class_name(zip(rows.texts("class"), shares, strict=True), classes, str(path))


def read_costs(path: Path, classes: Sequence[str], options: FileOptions) -> dict[str, Any]:
    """A table with the columns `true`, `predicted` and `cost`."""
    rows = _read(path, COLUMNS, options)
    costs = rows.numbers("cost")
    if (wrong := ~np.isfinite(costs)).any():
        raise InputError(f"{rows.complaint('cost', int(wrong.argmax()))} is no cost. Write a number.")
    return {name: spelled(rows.texts(name), classes) for name in ("true", "predicted")} | {"cost": costs}


def _read(path: Path, columns: Sequence[str], options: FileOptions) -> Rows:
    return Table(path, columns, decimal=options.decimal, encoding=options.encoding).read()
