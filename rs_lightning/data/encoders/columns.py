"""Deciding from the training rows whether a column holds numbers, categories, or nothing that a model should see."""

import math
import re
import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rs_lightning.data.labels import spelling
from rs_lightning.data.tables.cells import MISSING, Cells, category_of, declares_categories, is_text, parse_numbers
from rs_lightning.data.tables.rows import Rows
from rs_lightning.errors import InputError

Column = dict[str, Any]  # an entry in the encoder's state

_MOST_COMMON = 100
MOST_CATEGORIES = 20_000  # by default. Any other max_categories is the user's choice to lose some.
# With no more distinct values than this, a column is never taken for an identifier or for spoilt numbers.
_FEW_VALUES = 20
_PROBE = 2000
_COMMON_ROWS = 40  # Among many categories, one with fewer rows is rare.
# A normal distribution has kurtosis 3, and an exponential one 9.
_HEAVY_TAILS = 10
_LARGEST = 1e100  # well below where a variance overflows
_ROUNDING = 1e-14
_PADDED = r"^0[0-9]+(\.[0-9]+)?\s*$"
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|key|uuid)$|^id[\W_])|[a-z](Id|ID)$")
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}|\d\d?[ -][a-z]{3,9}[ -](\d\d){1,2}"
    r"|[a-z]{3,9} \d\d?, \d{4})([ t]\d\d?:\d\d.*)?"
)
_WITH_UNIT = re.compile(r"-?[\d.,]+ ?([^\d\s_-]{1,6})")
_MOST_UNITS = 3  # in one column. More endings are those of codes, such as seats.


class Unusable(Exception):
    """Why a column is left out."""


class HoldsDates(Unusable):
    def __str__(self) -> str:
        return "holds dates"


@dataclass
class Describer:
    """Describes the columns of the training `rows`."""

    rows: Rows
    compress: bool = True
    max_categories: int = MOST_CATEGORIES

    def columns(self, name: str, kind: str | None) -> list[Column]:
        """`kind` is "numeric", "categorical", "words" for anything but numbers, or None to infer it."""
        if kind == "numeric":
            return self._numbers_and_words(name, *self.rows.try_numbers(name))
        cells = self.rows.stored(name)
        if _holds_lists(cells):
            raise Unusable("holds lists")
        if kind == "categorical":
            return [self.categorical(name, *self._declared_categories(name))]
        if name.startswith(("Unnamed: ", "__index_level_")):  # pandas's row numbers, most often
            raise Unusable("has no name")
        if not isinstance(cells, np.ndarray) and (pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)):
            raise HoldsDates
        if kind == "words":
            return [self._inferred_categories(name, *self.rows.categories(name))]
        if declares_categories(cells):  # A Parquet file or a DataFrame is believed.
            return [self._inferred_categories(name, *self._declared_categories(name))]
        doubt = None
        if not _lacks_numbers(cells):
            values, unread = self.rows.try_numbers(name)
            padded = _first_padded(cells)
            if unread.any():
                if padded is None and self._has_amounts(name, values, unread):
                    return self._numbers_and_words(name, values, unread)
                if np.isfinite(values).sum() > unread.sum():
                    doubt = f"{self.rows.complaint(name, int(unread.argmax()))} is not a number, but most cells are."
            elif _is_identifier(name, values):
                raise Unusable("looks like an identifier")
            elif padded is None:
                return [self.numeric(name, values)]
            else:
                doubt = f"{self.rows.complaint(name, padded)} starts with a zero, as a code does."
        codes, categories = self.rows.categories(name)
        self._refuse_units(name, codes, categories)
        column = self._inferred_categories(name, codes, categories)
        if doubt:
            warnings.warn(
                f"{doubt} The whole column counts as categories. {self.rows.prefix}categorical confirms that, and "
                f"{self.rows.prefix}numeric overrules it.",
                stacklevel=2,
            )
        if twins := _twins(self.rows.categories(name, spelling)[1]):
            warnings.warn(
                f"{self.rows.origin}, column {name!r}: spellings that differ only in case are one category, such as "
                f"{twins[0]!r} and {twins[1]!r}. To keep them apart, list the column in {self.rows.prefix}categorical.",
                stacklevel=2,
            )
        return [column]

    def numeric(self, name: str, values: np.ndarray) -> Column:
        present = values[~np.isnan(values)]
        if not len(present):
            raise Unusable("is empty")
        low, high, gaps = float(present.min()), float(present.max()), 1 - len(present) / len(values)
        if max(-low, high) > _LARGEST:
            raise InputError(
                f"{self.rows.complaint(name, int(np.argmax(np.abs(values) > _LARGEST)))} is beyond {_LARGEST:g}, the "
                "largest number that can be learned from. If it stands for a missing value, empty the cell."
            )
        median = float(np.median(present))
        centred = present - median
        centred[np.abs(centred) <= _ROUNDING * abs(median)] = 0  # 0.1 + 0.2 is no other value than 0.3
        if not centred.any() and not gaps:
            raise Unusable("has a single value")
        knee, spread = None, centred.std()
        if self.compress and spread > 0 and np.mean((((centred - centred.mean()) / spread) ** 2) ** 2) > _HEAVY_TAILS:
            # A few huge values would squash all the others to zero. Beyond the typical distance, take logarithms.
            knee = float(np.median(np.abs(centred[centred != 0])))
            centred = np.sign(centred) * np.log1p(np.abs(centred) / knee)
        scaling = {"median": median, "knee": knee, "mean": float(centred.mean()), "std": float(centred.std()) or 1.0}
        usual = {"gaps": gaps, "low": low, "high": high, "size": typical_size(present)}
        return {"name": name, **scaling, "flag_missing": gaps > 0, **usual}

    def categorical(self, name: str, codes: np.ndarray, categories: list[str]) -> Column:
        counts = dict(zip(categories, np.bincount(codes, minlength=len(categories)).tolist(), strict=True))
        commonest = sorted((c for c in counts if counts[c]), key=lambda category: (-counts[category], category))
        if len(commonest) == 1:
            raise Unusable("is empty" if commonest == [""] else "has a single value")
        kept = commonest[: self.max_categories]
        lost = [counts[category] for category in commonest[len(kept) :] if counts[category] > 1]  # one row says little
        if sum(lost) > len(codes) / 20 and self.max_categories == MOST_CATEGORIES:
            raise InputError(
                f"{self.rows.origin}, column {name!r} has {len(kept) + len(lost):,} categories that recur, and only "
                f"{len(kept):,} would be told apart, which leaves out {sum(lost):,} training rows. Raise "
                f"{self.rows.prefix}max_categories, or list the column in {self.rows.prefix}ignore."
            )
        gaps = sum(counts.get(word, 0) for word in MISSING) / len(codes)
        column = {"name": name, "categories": kept, "complete": len(kept) == len(commonest), "gaps": gaps}
        if len(kept) > _FEW_VALUES:
            column["common"] = sum(counts[category] >= _COMMON_ROWS for category in kept[:_MOST_COMMON])
        return column

    def _declared_categories(self, name: str) -> tuple[np.ndarray, list[str]]:
        """In lower case, unless that would join two."""
        apart = {twin.casefold() for twin in _twins(self.rows.categories(name, spelling)[1])}
        return self.rows.categories(
            name, lambda cell: spelling(cell) if category_of(cell) in apart else category_of(cell)
        )

    def _inferred_categories(self, name: str, codes: np.ndarray, categories: list[str]) -> Column:
        present = np.array([category not in MISSING for category in categories])
        different = [category for category in categories if category not in MISSING]
        if 2 * sum(bool(_DATE.fullmatch(category)) for category in different[:_PROBE]) > len(different[:_PROBE]):
            raise HoldsDates
        if len(different) > max(_FEW_VALUES, 0.8 * present[codes].sum()):
            raise Unusable("looks like an identifier or free text")
        return self.categorical(name, codes, categories)

    def _refuse_units(self, name: str, codes: np.ndarray, categories: list[str]) -> None:
        """As categories, amounts would lose their order, and each new one would be unseen."""
        different = [category for category in categories[:_PROBE] if category not in MISSING]
        units = {match and match[1] for match in map(_WITH_UNIT.fullmatch, different)}
        if len(different) > _FEW_VALUES and None not in units and len(units) <= _MOST_UNITS:
            first, prefix = int(np.argmax(codes == categories.index(different[0]))), self.rows.prefix
            raise InputError(
                f"{self.rows.complaint(name, first)} could be an amount or a code. Remove the unit from the column's "
                f"cells, or list it in {prefix}categorical or {prefix}ignore."
            )

    def _has_amounts(self, name: str, values: np.ndarray, unread: np.ndarray) -> bool:
        """Whether many different numbers stand among a few words, or among a few rows of words."""
        numbers = values[~np.isnan(values)]
        if len(np.unique(numbers)) <= _FEW_VALUES:
            return False
        counts = np.bincount(self.rows[np.flatnonzero(unread)].categories(name)[0])
        return unread.sum() < len(numbers) / 10 or len(counts) <= _FEW_VALUES

    def _numbers_and_words(self, name: str, values: np.ndarray, unread: np.ndarray) -> list[Column]:
        """A word that recurs, such as "unknown" or "<0.35", gets a flag. A lone one is likely a typing error."""
        if not unread.any():
            return [self.numeric(name, values)]
        worded, prefix = self.rows[np.flatnonzero(unread)], self.rows.prefix
        codes, words = worded.categories(name)
        if (lone := np.bincount(codes)[codes] == 1).any() or len(words) > _FEW_VALUES or np.isnan(values).all():
            raise InputError(
                f"{worded.complaint(name, int(lone.argmax()))} is not a number. Mend or empty the cell, or list the "
                f"column in {prefix}categorical or {prefix}ignore."
            )
        numeric = self.numeric(name, values)
        gaps = float((np.isnan(values) & ~unread).mean())
        return [
            numeric | {"words": sorted(words), "gaps": gaps},
            {"name": name, "categories": sorted(words), "flags": True},
        ]


def shown_name(column: Column) -> str:
    """One of the table's columns may make several entries."""
    return column["name"] + (f" ({column['part']})" if "part" in column else " (word)" * ("flags" in column))


def typical_size(values: np.ndarray) -> float:
    """Zeros are left out, since they are the same in any unit."""
    sizes = np.abs(values)
    return float(np.median(sizes[sizes > 0])) if (sizes > 0).any() else 0.0


def unscaled(column: Column, value: float) -> float:
    """The number that standardises to this value."""
    centred = column["mean"] + value * column["std"]
    if column["knee"]:
        centred = math.copysign(column["knee"] * math.expm1(min(abs(centred), 200)), centred)
    return column["median"] + centred


def _twins(spellings: list[str]) -> list[str]:
    """Those that differ from another only in case, each next to its twin. A gap is a gap in any case."""
    counts = Counter(map(str.casefold, spellings))
    twins = (name for name in spellings if counts[name.casefold()] > 1 and name.casefold() not in MISSING)
    return sorted(twins, key=lambda name: (name.casefold(), name))


def _holds_lists(cells: Cells) -> bool:
    if not isinstance(cells, np.ndarray):
        return pa.types.is_nested(cells.type)
    return cells.dtype == object and any(
        issubclass(kind, list | dict | set | np.ndarray) for kind in set(map(type, cells))
    )


def _lacks_numbers(cells: Cells) -> bool:
    """Whether a sample spares a long column the attempt to read it as numbers."""
    if len(cells) < 10 * _PROBE:
        return False
    sample = cells.take(np.random.default_rng(0).integers(len(cells), size=_PROBE))
    read = (parse_numbers(sample, mark) for mark in ".,")
    return all(np.isfinite(values).sum() < unread.sum() / 100 for values, unread in read)


def _first_padded(cells: Cells) -> int | None:
    """The first cell such as 02134."""
    if isinstance(cells, np.ndarray) and cells.dtype == object:
        cells = pa.array([cell if isinstance(cell, str) else None for cell in cells], pa.large_string())
    if not is_text(cells):
        return None
    # The pattern is slow, so it meets only the cells that could fit it.
    zero = pc.and_not(pc.starts_with(cells, "0"), pc.starts_with(cells, "0."))
    candidates = np.flatnonzero(pc.and_(zero, pc.not_equal(cells, "0")).fill_null(False))
    padded = candidates[np.asarray(pc.match_substring_regex(cells.take(candidates), _PADDED))]
    return int(padded[0]) if len(padded) else None


def _is_identifier(name: str, values: np.ndarray) -> bool:
    """Whole numbers that never repeat, and either count the rows or are named as an identifier."""
    if any((part != np.round(part)).any() or len(np.unique(part)) < len(part) for part in (values[:_PROBE], values)):
        return False
    return bool(_ID_NAME.search(name)) or (len(values) > _FEW_VALUES and np.ptp(values) < 1.5 * len(values))
