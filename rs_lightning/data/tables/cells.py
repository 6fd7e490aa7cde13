"""What a table's cells mean: numbers in either decimal convention, categories and missing values."""

import math
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rs_lightning.data.labels import name_of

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


def decimal_marks(cells: Iterable[Any]) -> set[str]:
    """The marks that some cell proves to be decimal, by being a number under that mark only."""
    found = (readings(cell) for cell in set(cells) if isinstance(cell, str) and len(cell) < 40)
    return {mark for numbers in found if len(numbers) == 1 for mark in numbers}


def parse_numbers(cells: pd.Series, marks: str) -> tuple[np.ndarray, np.ndarray]:
    """The cells as float64, NaN where missing or infinite, and a mask of the cells that could not be read.

    `marks` are the decimal marks to allow. With both, "1,234" is unreadable because it could be either of two numbers.
    """
    if pd.api.types.is_numeric_dtype(cells.dtype):
        values, unread = cells.to_numpy(np.float64, na_value=np.nan), np.zeros(len(cells), bool)
    else:
        values, unread = np.full(len(cells), np.nan), np.ones(len(cells), bool)
        if isinstance(cells.dtype, pd.StringDtype):
            text = pa.array(cells)
            plain = pc.match_substring_regex(text, _PLAIN.get(marks, _PLAIN[""])).fill_null(False)
            unread = ~np.asarray(plain)
            values[~unread] = pc.replace_substring(text.filter(plain), ",", ".").cast(pa.float64())
        codes, distinct = pd.factorize(cells[unread], use_na_sentinel=False)
        numbers = [_number(cell, marks) for cell in distinct]
        values[unread] = np.array(numbers, dtype=np.float64)[codes]
        unread[unread] = np.array([number is None for number in numbers], dtype=bool)[codes]
    return np.where(np.isinf(values), np.nan, values), unread


def parse_categories(cells: pd.Series) -> np.ndarray:
    """The cells as category names. Case, spacing and the way a number is written do not make a new category."""
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    names = [name_of(cell).casefold() for cell in distinct]
    # A reader that guesses types turns the code 007 into 7, and both must find the same category.
    return np.array([re.sub(r"^0+(?=\d+$)", "", name) for name in names], dtype=object)[codes]


def _number(cell: Any, marks: str) -> float | None:
    if isinstance(cell, int | float | Decimal | np.number | np.bool_):
        return float(cell)
    if not isinstance(cell, str):
        return math.nan if pd.isna(cell) else None
    word = cell.strip().casefold()
    if word in MISSING:
        return math.nan
    if word in ("true", "false"):
        return float(word == "true")
    numbers = {number for mark, number in readings(cell).items() if mark in marks}
    return numbers.pop() if len(numbers) == 1 else None
