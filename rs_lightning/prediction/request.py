"""What a user asks of a prediction: the prior, the goal, and how files are read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from inspect import signature
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from rs_lightning.data.inputs import FileOptions
from rs_lightning.data.labels import known_labels
from rs_lightning.data.tables.files import Table
from rs_lightning.data.tables.rows import Rows
from rs_lightning.errors import InputError, suggestion
from rs_lightning.numerics.mix import as_shares
from rs_lightning.shift.decisions import Goal
from rs_lightning.shift.decisions_costs import COLUMNS
from rs_lightning.shift.policy import are_estimates, check_all_named
from rs_lightning.shift.verdict import ShiftEstimate, check_adapt
from rs_lightning.vocabulary import NAMED_PRIORS, check_prior_name


@dataclass(frozen=True)
class Request:
    """The options of `Predictor`'s methods, checked before any work. `prior` is a name, shares or estimates."""

    goal: Goal
    prior: Any
    adapt: str
    by: Any
    reading: FileOptions
    groups: Any

    @classmethod
    def of(
        cls,
        classes: Sequence[str],
        prior: Any,
        adapt: str = "auto",
        by: Any = None,
        costs: Any = None,
        recall: Any = None,
        precision: Any = None,
        top: Any = None,
        *,
        reading: Mapping[str, Any],
    ) -> Self:
        check_adapt(adapt)
        options = _file_options({name: value for name, value in reading.items() if name != "groups"})
        if isinstance(costs, str | PathLike):
            costs = _read_costs(Path(costs).expanduser(), classes, options)
        goal = Goal.of(classes, costs, recall, precision, top, lambda name: _spelled([name], classes)[0])
        self = cls(goal, _prior(prior, classes, options), adapt, by, options, reading.get("groups"))
        if by is not None and not (self.estimating or are_estimates(prior)):
            raise InputError('by needs prior="estimate", or the result of estimate(x, by=...) as the prior.')
        if by is None and are_estimates(prior):
            raise InputError("prior holds an estimate for each group. Say which group each row is in, with by.")
        return self

    @property
    def estimating(self) -> bool:
        return isinstance(self.prior, str) and self.prior == "estimate"


def _file_options(reading: Mapping[str, Any]) -> FileOptions:
    known = [field.name for field in fields(FileOptions) if field.name != "keep"]
    if unknown := sorted(reading.keys() - known):
        hint = suggestion(unknown[0], [*known, "groups", *signature(Request.of).parameters])
        raise TypeError(f"This method has no option {unknown[0]!r}.{hint}")
    return FileOptions(**reading)


def _prior(prior: Any, classes: Sequence[str], options: FileOptions) -> Any:
    if isinstance(prior, ShiftEstimate) or are_estimates(prior) or (isinstance(prior, str) and prior in NAMED_PRIORS):
        return prior
    if isinstance(prior, str | PathLike):
        path = Path(prior).expanduser()
        if isinstance(prior, str) and not path.is_file():
            check_prior_name(prior, otherwise="a file or shares")
        prior = _read_prior(path, classes, options)
    elif isinstance(prior, Mapping | pd.Series):
        prior = _by_class_name(prior.items(), classes, "prior")
    return as_shares(prior, classes)


def _spelled(names: Sequence[Any], classes: Sequence[str]) -> list[str]:
    """Each name as the model spells it, or as it is if the model has no such class."""
    # Our own output quotes a name such as =A1 for spreadsheets.
    unquoted = [name.removeprefix("'") if isinstance(name, str) else name for name in names]
    codes, quoted = (known_labels(np.fromiter(each, object), classes) for each in (names, unquoted))
    codes = np.where(codes < 0, quoted, codes)
    return [classes[code] if code >= 0 else str(name) for name, code in zip(names, codes, strict=True)]


def _by_class_name(mix: Iterable[tuple[Any, Any]], classes: Sequence[str], origin: str) -> dict[str, Any]:
    """Shares under the model's spelling of its classes."""
    pairs, known = list(mix), set(classes)
    named: dict[str, Any] = {}
    for name, (_, share) in zip(_spelled([key for key, _ in pairs], classes), pairs, strict=True):
        if name not in known:
            raise InputError(f"{origin} names {name!r}, which is not a class of this model.{suggestion(name, classes)}")
        if name in named:
            raise InputError(f"{origin} names the class {name!r} twice. Give each class one share.")
        named[name] = share
    check_all_named(named, classes, origin)
    return named


def _read_prior(path: Path, classes: Sequence[str], options: FileOptions) -> Mapping[str, float]:
    """A table with the columns `class` and `share`. Counts and percentages will do as shares."""
    rows = _read(path, ["class", "share"], options)
    shares = rows.numbers("share")
    if (wrong := ~(shares >= 0)).any():
        raise InputError(f"{rows.complaint('share', int(wrong.argmax()))} is no share. Write a number of 0 or more.")
    return _by_class_name(zip(rows.texts("class"), shares, strict=True), classes, str(path))


def _read_costs(path: Path, classes: Sequence[str], options: FileOptions) -> dict[str, Any]:
    """A table with the columns `true`, `predicted` and `cost`."""
    rows = _read(path, COLUMNS, options)
    costs = rows.numbers("cost")
    if (wrong := ~np.isfinite(costs)).any():
        raise InputError(f"{rows.complaint('cost', int(wrong.argmax()))} is no cost. Write a number.")
    return {name: _spelled(rows.texts(name), classes) for name in ("true", "predicted")} | {"cost": costs}


def _read(path: Path, columns: Sequence[str], options: FileOptions) -> Rows:
    return Table(path, columns, decimal=options.decimal, encoding=options.encoding).read()
