"""What a table's cells mean: numbers in either decimal convention, categories and missing values."""

import math
import re
import unicodedata
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rs_lightning.data.labels import name_of, spelling

# A column as it is stored. Cells of mixed types, such as a sheet's, are a NumPy array of objects.
Cells: TypeAlias = np.ndarray | pa.Array | pa.ChunkedArray

MISSING = frozenset(
    {"", "-", "--", "–", "—", ".", "?", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "nat", "none", "null", "\\n"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)


def _written_number(point: str, comma: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{comma} '’]\d{{2}})*(?:[{comma} '’]\d{{3}})+"
    return re.compile(rf"(?:(?:{grouped}|\d+)(?:[{point}]\d*)?|[{point}]\d+)(?:e[+-]?\d+)?", re.ASCII)


_WRITTEN = {".": _written_number(".", ","), ",": _written_number(",", ".")}
# What Arrow converts a column at a time. Anything else goes through `readings`, a value at a time.
_PLAIN = {mark: rf"^-?[0-9]+([{mark}][0-9]+)?([eE][+-]?[0-9]+)?$" for mark in ".,"} | {"": r"^-?[0-9]+$"}
_GAPS = pa.array(["", "NA"])
_NUMBER_KINDS = ("floating", "integer", "mixed-integer-float", "boolean")
_PADDING = re.compile(r"^0+(?=\d+(\.\d+)?$)| 00:00:00$")
_DURATION = re.compile(r"(-?\d{1,6}) days?,? \+?(\d\d?):(\d\d):(\d\d(?:\.\d+)?)")  # as pandas and Python write one
_PADDED_DECIMAL = re.compile(r"(\d+\.\d*[1-9])0+")


def readings(text: str) -> dict[str, float]:
    """The number that `text` stands for under each decimal mark that fits it: "1,234" has two, "1,5" has one."""
    text = re.sub("[$€£¥₹]", "", unicodedata.normalize("NFKC", text)).replace("−", "-").strip().casefold()
    scale = 1.0
    if text.startswith("(") and text.endswith(")"):
        text, scale = text[1:-1], -1.0
    elif text.startswith("-") or text.endswith("-"):
        text, scale = text[1:] if text.startswith("-") else text[:-1], -1.0
    if text.endswith("%"):
        text, scale = text[:-1], scale / 100
    text = text.removeprefix("+").strip()
    if text in ("inf", "infinity", "∞"):
        return dict.fromkeys(_WRITTEN, math.inf)
    return {
        mark: scale * float(re.sub(rf"[^\de+\-{mark}]", "", text).replace(",", "."))
        for mark, pattern in _WRITTEN.items()
        if pattern.fullmatch(text)
    }


def from_arrow(cells: pa.Array | pa.ChunkedArray) -> Cells:
    """In a type that Arrow's functions take. Those of polars and of pandas's extensions are not."""
    kind = cells.type
    if isinstance(kind, pa.BaseExtensionType):
        return as_objects(cells.to_pandas().tolist())
    if pa.types.is_dictionary(kind) and pa.types.is_string_view(kind.value_type):
        return cells.cast(pa.dictionary(kind.index_type, pa.large_string()))
    if str(kind) in ("binary", "large_binary", "binary_view"):  # Impala and Hive store text so
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.large_binary()).cast(pa.large_string())
        return pa.array(
            [None if c is None else c.decode(errors="replace") for c in cells.to_pylist()], pa.large_string()
        )
    plainer = {"string_view": pa.large_string(), "halffloat": pa.float32()}
    return cells.cast(plainer[str(kind)]) if str(kind) in plainer else cells


def as_objects(values: Any) -> np.ndarray:
    return np.fromiter(values, dtype=object, count=len(values))


def is_text(cells: Cells) -> bool:
    return not isinstance(cells, np.ndarray) and cells.type in (pa.string(), pa.large_string())


def declares_categories(cells: Cells) -> bool:
    return not isinstance(cells, np.ndarray) and pa.types.is_dictionary(cells.type)


def distinct(cells: Cells) -> tuple[np.ndarray, list[Any]]:
    """Which of the different values each cell has, and those values. Cells that hold lists raise TypeError."""
    if isinstance(cells, np.ndarray):
        if len(cells) == 1 and isinstance(cells[0], str | int | float):  # a served row, for which pandas is slow
            return np.zeros(1, np.intp), [cells[0]]
        codes, values = pd.factorize(cells, use_na_sentinel=False)
        return codes, list(values)
    if pa.types.is_nested(cells.type):
        raise TypeError("lists have no distinct values")
    if declares_categories(cells):
        cells = cells.cast(cells.type.value_type)
    if pa.types.is_null(cells.type):
        return np.zeros(len(cells), np.intp), [None]
    coded = cells.dictionary_encode("encode")
    coded = coded.combine_chunks() if isinstance(coded, pa.ChunkedArray) else coded
    if pa.types.is_floating(cells.type):  # NumPy's float32 prints as 0.1, and Python's copy of it does not.
        return coded.indices.to_numpy(), list(coded.dictionary.to_numpy(zero_copy_only=False))
    return coded.indices.to_numpy(), coded.dictionary.to_pylist()


def parse_numbers(cells: Cells, marks: str) -> tuple[np.ndarray, np.ndarray]:
    """The cells as float64, NaN where missing or infinite, and a mask of the cells that could not be read.

    `marks` are the decimal marks to allow. With both, "1,234" is unreadable because it could be either of two numbers.
    """
    if isinstance(cells, np.ndarray) and len(cells) == 1:  # a served row
        number = number_of(cells[0], marks)
        return np.array([_finite(number)]), np.array([number is None])
    values, unread = _converted(cells, marks), np.zeros(len(cells), bool)
    if len(rest := np.flatnonzero(~np.isfinite(values))):
        try:
            codes, others = distinct(cells.take(rest))
        except TypeError:
            codes, others = np.arange(len(rest)), list(cells.take(rest))
        numbers = [number_of(cell, marks) for cell in others]
        unread[rest] = np.array([number is None for number in numbers])[codes]
        values = values.copy()  # Arrow lends its memory read-only
        values[rest] = np.array([_finite(number) for number in numbers])[codes]
    return values, unread


def number_of(cell: Any, marks: str) -> float | None:
    """One cell's number, NaN if it is missing, or None if it is no number. A duration is in seconds."""
    if isinstance(cell, timedelta | np.timedelta64):
        return float(np.timedelta64(cell) / np.timedelta64(1, "s"))
    if isinstance(cell, int | float | Decimal | np.integer | np.floating | np.bool_):
        return float(cell)
    if not isinstance(cell, str):
        return math.nan if pd.isna(cell) is True else None
    word = cell.strip().casefold()
    if word in MISSING:
        return math.nan
    if word in ("true", "false"):
        return float(word == "true")
    if match := _DURATION.fullmatch(word):
        return float(np.array(match.groups(), float) @ [86400, 3600, 60, 1])
    numbers = {number for mark, number in readings(cell).items() if mark in marks}
    return numbers.pop() if len(numbers) == 1 else None


def category_of(cell: Any) -> str:
    """A cell as a category. Case and spacing make no new one, but a code keeps its zeros."""
    return spelling(cell).casefold()


def unpadded(category: str) -> str:
    """What is left of a category once a reader has guessed its type, and turned 007 into 7."""
    name = _PADDING.sub("", name_of(category))
    if match := _PADDED_DECIMAL.fullmatch(name):
        return match[1]
    return {"true": "1", "false": "0"}.get(name, name)


def _finite(number: float | None) -> float:
    return math.nan if number is None or math.isinf(number) else number


def _converted(cells: Cells, marks: str) -> np.ndarray:
    """The numbers that one vectorised conversion gives, and NaN for all other cells."""
    if isinstance(cells, np.ndarray):
        if cells.dtype.kind in "biuf" or (cells.dtype == object and pd.api.types.infer_dtype(cells) in _NUMBER_KINDS):
            with suppress(TypeError):  # pandas's NA
                return cells.astype(np.float64)
        return np.full(len(cells), np.nan)
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    if any(is_kind(cells.type) for is_kind in kinds):
        return np.asarray(cells.cast(pa.float64(), safe=False))
    values = np.full(len(cells), np.nan)
    if not is_text(cells):
        return values
    if marks == ".":
        with suppress(pa.ArrowInvalid):
            return np.asarray(_floats(cells))
        with suppress(pa.ArrowInvalid):
            return np.asarray(_floats(pc.if_else(pc.is_in(cells, _GAPS), None, cells)))
    plain = pc.match_substring_regex(cells, _PLAIN.get(marks, _PLAIN[""])).fill_null(False)
    values[np.asarray(plain)] = pc.replace_substring(cells.filter(plain), ",", ".").cast(pa.float64())
    return values


def _floats(text: Any) -> Any:
    text[:100].cast(pa.float64())  # A cast that fails does so only at the end, so try a few cells first.
    return text.cast(pa.float64())
