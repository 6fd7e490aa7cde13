"""Matching labels to classes, however each was stored."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from rs_lightning.errors import InputError

UNLABELLED, UNKNOWN = -1, -2  # in place of a class's index: there is no label, or it is of no class
NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")


def find_classes(labels: Sequence[Any], classes: Sequence[Any], *keys: Callable[[Any], Any]) -> np.ndarray:
    """Each label's class: its equal, or else under the first of the `keys` that gives it exactly one; or UNKNOWN."""
    found = np.full(len(labels), UNKNOWN)
    for key in (lambda label: label, *keys):
        if not (left := np.flatnonzero(found == UNKNOWN).tolist()):
            break
        index: dict[Any, int] = {}
        for code, name in enumerate(map(key, classes)):
            index[name] = UNKNOWN if name in index else code
        found[left] = [index.get(key(labels[position]), UNKNOWN) for position in left]
    return found


def flat_values(values: Any, name: str) -> np.ndarray:
    """A list, tensor, array or column as a vector of objects."""
    array = np.asarray(values.cpu() if hasattr(values, "cpu") else values, dtype=object)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.ndim != 1:
        raise InputError(f"{name} must be a flat list of names or numbers, but has shape {array.shape}.")
    return array


def is_missing(value: Any) -> bool:
    """None, NaN, pandas's NA and NaT, and empty text."""
    if isinstance(value, str):
        return not value
    return value is None or type(value).__name__ == "NAType" or bool(np.any(value != value))


def spelling(value: Any) -> str:
    """A label or category as it is written; empty if it is missing. The number 3.0 is "3", and the text "3.0" stays."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        return _tidy(value)
    return "" if is_missing(value) else _whole(_tidy(str(value)))


def name_of(value: Any) -> str:
    """The spelling, with 3, 3.0 and "3.0" all "3". "03" stays, and so does "1E3", which is more likely a code."""
    text = spelling(value)
    return _whole(text) if "." in text else text


def twin_key(name: str) -> str:
    """What names share that differ only in case, spacing or a number's notation."""
    if NUMBER.fullmatch(name):
        return f"{Decimal(name):f}".rstrip("0").rstrip(".") if "." in name else str(Decimal(name))
    return unicodedata.normalize("NFKC", name).casefold().replace(" ", "").removesuffix(".")


def _tidy(text: str) -> str:
    """Text without the differences that cannot be seen: outer and repeated spaces, and the way accents are stored."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\u200b", "").replace("\ufeff", "").split())


def _whole(text: str) -> str:
    return str(int(Decimal(text))) if NUMBER.fullmatch(text) and Decimal(text) == int(Decimal(text)) else text
