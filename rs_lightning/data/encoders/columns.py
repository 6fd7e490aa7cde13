"""Deciding from the training rows whether a column holds numbers, categories, or nothing that a model should see."""

import re
import warnings
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from rs_lightning.data.tables.cells import MISSING, parse_categories
from rs_lightning.data.tables.files import Rows
from rs_lightning.errors import InputError

MOST_CATEGORIES = 100
# With no more distinct values than this, a column is never taken for an identifier or for spoilt numbers.
_FEW_VALUES = 20
# A normal distribution has kurtosis 3, and an exponential one 9.
_HEAVY_TAILS = 10
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|key|uuid)$|^id[\W_])|[a-z](Id|ID)$")
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}|\d\d?[ -][a-z]{3,9}[ -](\d\d){1,2}"
    r"|[a-z]{3,9} \d\d?, \d{4})([ t]\d\d?:\d\d.*)?"
)
_WITH_UNIT = re.compile(r"-?[\d.,]+ ?[^\d\s]{1,6}")


class Unusable(Exception):
    """Why a column is left out."""


def describe_column(rows: Rows, name: str, kind: str | None, *, compress: bool) -> dict[str, Any]:
    """A column's entry in the encoder's state. `kind` is "numeric", "categorical", or None to infer it."""
    if kind == "numeric":
        return _numeric(name, rows.numbers(name), compress)
    cells = rows.cells(name)
    if cells.dtype == object and any(isinstance(cell, list | dict | np.ndarray) for cell in cells):
        raise Unusable("holds lists")
    if kind == "categorical":
        return _categorical(name, parse_categories(cells))
    if name.startswith(("Unnamed: ", "__index_level_")):  # pandas's row numbers, most often
        raise Unusable("has no name")
    if cells.dtype.kind in "mM":
        raise Unusable("holds dates")
    # A Parquet file or a DataFrame that declares categories is believed.
    if not isinstance(cells.dtype, pd.CategoricalDtype):
        values, unread = rows.try_numbers(name)
        if not unread.any():
            if _is_identifier(name, values):
                raise Unusable("looks like an identifier")
            return _numeric(name, values, compress)
        _check_stray_text(rows, name, values, unread)
    names = parse_categories(cells)
    present = [category for category in names if category not in MISSING]
    distinct = set(present)
    if distinct and sum(bool(_DATE.fullmatch(category)) for category in distinct) > len(distinct) / 2:
        raise Unusable("holds dates")
    if len(distinct) > _FEW_VALUES and all(_WITH_UNIT.fullmatch(category) for category in distinct):
        warnings.warn(
            f"{rows.complaint(name, int(np.argmax(names == present[0])))} and the like count as categories. "
            "If they are numbers, remove the unit.",
            stacklevel=2,
        )
    if len(distinct) > max(_FEW_VALUES, 0.8 * len(present)):
        raise Unusable("looks like an identifier or free text")
    return _categorical(name, names)


def _is_identifier(name: str, values: np.ndarray) -> bool:
    """Whole numbers that never repeat, and either count the rows or are named as an identifier."""
    if (values != np.round(values)).any() or len(np.unique(values)) < len(values):
        return False
    return bool(_ID_NAME.search(name)) or (len(values) > _FEW_VALUES and np.ptp(values) < 1.5 * len(values))


def _check_stray_text(rows: Rows, name: str, values: np.ndarray, unread: np.ndarray) -> None:
    """One slip of the keyboard must not quietly turn a column of amounts into categories."""
    numbers = values[~np.isnan(values)]
    if len(numbers) <= unread.sum():
        return
    complaint = f"{rows.complaint(name, int(unread.argmax()))} is not a number, but most of the column is."
    if len(np.unique(numbers)) > _FEW_VALUES and unread.sum() < len(numbers) / 10:
        raise InputError(f"{complaint} Mend or empty the cell, or list the column in data.categorical or data.ignore.")
    warnings.warn(f"{complaint} The whole column counts as categories.", stacklevel=2)


def _numeric(name: str, values: np.ndarray, compress: bool) -> dict[str, Any]:
    present = values[~np.isnan(values)]
    if not len(present):
        raise Unusable("is empty")
    gaps = len(present) < len(values)
    if np.ptp(present) == 0 and not gaps:
        raise Unusable("has a single value")
    median = float(np.median(present))
    centred = present - median
    knee = None
    if compress and present.std() > 0 and np.mean(((present - present.mean()) / present.std()) ** 4) > _HEAVY_TAILS:
        # A few huge values would squash all the others to zero. Beyond the typical distance, take logarithms.
        knee = float(np.median(np.abs(centred[centred != 0])))
        centred = np.sign(centred) * np.log1p(np.abs(centred) / knee)
    scaling = {"median": median, "knee": knee, "mean": float(centred.mean()), "std": float(centred.std()) or 1.0}
    return {"name": name, **scaling, "flag_missing": gaps}


def _categorical(name: str, names: np.ndarray) -> dict[str, Any]:
    counts = Counter(names)
    if len(counts) == 1:
        raise Unusable("is empty" if "" in counts else "has a single value")
    commonest = sorted(counts, key=lambda category: (-counts[category], category))
    return {"name": name, "categories": commonest[:MOST_CATEGORIES], "complete": len(counts) <= MOST_CATEGORIES}
