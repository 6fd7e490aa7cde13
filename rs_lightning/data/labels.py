"""From labels as users store them to sorted class names and integer codes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from rs_lightning.errors import InputError, suggestion

_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")
# Up to this many distinct values pass for classes whatever they look like: half-star ratings, say.
_FEW_CLASSES = 20
_MULTI_LABEL = "Multi-label data is not supported: give each example exactly one class."


def _position(index: int) -> str:
    return f"position {index}"


def encode_labels(
    values: Sequence | np.ndarray, origin: str, *, similar: str = "refuse", place: Callable[[int], str] = _position
) -> tuple[list[str], np.ndarray]:
    """The sorted class names, and each label's index among them as int64.

    Labels are strings, numbers, booleans, an (N, 1) column of these, or one-hot rows. `origin` and `place(index)` say
    where they are, for errors. Names that differ only in case or spacing are `similar`: "refuse", "merge" or "keep".
    """
    if similar not in ("refuse", "merge", "keep"):
        raise InputError(f"data.similar_labels must be refuse, merge or keep, not {similar!r}.")
    names, codes = _distinct_names(values, origin, place)
    _refuse_continuous(set(names), len(codes), origin)
    _refuse_combinations(names, codes, origin, place)
    if similar != "keep":
        names = _merge_twins(names, codes, origin, place, allowed=similar == "merge")
    numeric = all(_NUMBER.fullmatch(name) for name in names)
    classes = sorted(set(names), key=(lambda name: (Decimal(name), name)) if numeric else None)
    if len(classes) < 2:
        found = f"a single class, {classes[0]!r}" if classes else "no labels"
        raise InputError(f"{origin} has {found}. Classification needs examples of two classes or more.")
    index = {name: code for code, name in enumerate(classes)}
    return classes, np.array([index[name] for name in names], dtype=np.int64)[codes]


def match_labels(
    values: Sequence | np.ndarray,
    classes: Sequence[str],
    origin: str,
    *,
    similar: str = "refuse",
    place: Callable[[int], str] = _position,
) -> np.ndarray:
    """Each label's index among the training data's `classes`, for a supplied validation or test set."""
    names, codes = _distinct_names(values, origin, place)
    key = _twin_key if similar == "merge" else str
    index = {key(name): code for code, name in enumerate(classes)}
    for code, name in enumerate(names):
        if key(name) not in index:
            twin = any(_twin_key(name) == _twin_key(known) for known in classes)
            remedy = "Set data.similar_labels=merge" if twin else "Add training examples of it, or remove its rows"
            raise InputError(
                f"{origin}, {place(_first(codes, code))}: the class {name!r} does not occur in the training data."
                f"{suggestion(name, classes)} {remedy}."
            )
    return np.array([index[key(name)] for name in names], dtype=np.int64)[codes]


def known_labels(values: Any, classes: Sequence[str]) -> np.ndarray:
    """Each label's index among a model's `classes`: -1 where it is empty, None or NaN, and -2 where it is no class."""
    codes, distinct = pd.factorize(np.asarray(values, dtype=object), use_na_sentinel=False)
    exact = {name: code for code, name in enumerate(classes)} | {"": -1}
    twins = {_twin_key(name): code for code, name in enumerate(classes)}
    names = [name_of(value) for value in distinct]
    return np.array([exact.get(name, twins.get(_twin_key(name), -2)) for name in names], dtype=np.int64)[codes]


def tidy(text: str) -> str:
    """Text without the differences that cannot be seen: outer and repeated spaces, and the way accents are stored."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\u200b", "").replace("\ufeff", "").split())


def name_of(value: Any) -> str:
    """The name of one label or category; empty if it is missing. 3, 3.0 and "3.0" are all "3", and "03" stays."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    text = "" if pd.isna(value) else tidy(str(value))
    # Text such as "1E3" is more likely a code than a number, so only a point makes one.
    if _NUMBER.fullmatch(text) and ("." in text or not isinstance(value, str)):
        number = Decimal(text)
        if number == int(number):
            return str(int(number))
    return text


def _distinct_names(values: Any, origin: str, place: Callable[[int], str]) -> tuple[list[str], np.ndarray]:
    """A name for each distinct stored value, and which of them each label is. Names may repeat."""
    labels = values if isinstance(values, np.ndarray) else np.array(values, dtype=object)
    if labels.ndim == 2:
        labels = labels[:, 0] if labels.shape[1] == 1 else _from_one_hot(labels, origin, place)
    if labels.ndim != 1:
        raise InputError(f"{origin} has labels of shape {labels.shape}. Expected one label per example.")
    labels = labels.astype(labels.dtype.newbyteorder("="), copy=False)
    try:
        codes, distinct = pd.factorize(labels, use_na_sentinel=False)
    except TypeError:
        raise InputError(f"{origin} holds lists of labels. {_MULTI_LABEL}") from None
    if any(isinstance(value, tuple | frozenset) for value in distinct):
        raise InputError(f"{origin} holds lists of labels. {_MULTI_LABEL}")
    names = [name_of(value) for value in distinct]
    if "" in names:
        where = place(_first(codes, names.index("")))
        raise InputError(f"{origin}, {where}: the label is missing. Label that example, or remove it.")
    return names, codes


def _from_one_hot(rows: np.ndarray, origin: str, place: Callable[[int], str]) -> np.ndarray:
    ones = rows == 1
    wrong = (ones.sum(axis=1) != 1) | ~(ones | (rows == 0)).all(axis=1)
    if wrong.any():
        raise InputError(
            f"{origin} has {rows.shape[1]} label columns, and {place(int(wrong.argmax()))} is not one-hot. "
            + _MULTI_LABEL
        )
    return ones.argmax(axis=1)


def _refuse_continuous(names: set[str], count: int, origin: str) -> None:
    numeric = all(_NUMBER.fullmatch(name) for name in names)
    fractions = numeric and any("." in name for name in names)
    many, mostly_unique = len(names) > _FEW_CLASSES, len(names) > count / 2
    if (many and mostly_unique) or (fractions and (many or (mostly_unique and len(names) > 2))):
        kind = "looks continuous" if numeric else "looks like an identifier or free text"
        raise InputError(
            f"{origin} {kind}: it has {len(names):,} different values in {count:,} examples, such as "
            f"{', '.join(name[:30] for name in sorted(names)[:3])}. Choose other labels, or bin these into classes."
        )


def _refuse_combinations(names: list[str], codes: np.ndarray, origin: str, place: Callable[[int], str]) -> None:
    """Catch "cat;dog" beside "cat" and "dog", or beside "dog;fox". "Salem, OR" is an ordinary name."""
    parts = [[part.strip(" '\"") for part in re.split("[;|,]", name.strip("[]{}"))] for name in names]
    alone = {items[0] for items in parts if len(items) == 1}
    positions = defaultdict(set)
    for items in parts:
        for position, item in enumerate(items):
            positions[item].add(position)
    for code, items in enumerate(parts):
        # Ranges such as "[0, 10]" and "[10, 20]" share their ends, so a number has to stand alone to count.
        moving = [item for item in items if len(positions[item]) > 1 and (item in alone or item[:1].isalpha())]
        printed_list = names[code].startswith(("['", '["'))
        if len(items) > 1 and (moving or printed_list or alone.issuperset(items)):
            raise InputError(
                f"{origin}, {place(_first(codes, code))}: {names[code]!r} lists several classes. {_MULTI_LABEL} "
                "If this is one class, write its name without commas, semicolons and bars."
            )


def _merge_twins(
    names: list[str], codes: np.ndarray, origin: str, place: Callable[[int], str], *, allowed: bool
) -> list[str]:
    """Give names that differ only in case or spacing their most common spelling."""
    usual: dict[str, str] = {}
    for code in np.argsort(-np.bincount(codes), kind="stable"):
        name = names[code]
        twin = usual.setdefault(_twin_key(name), name)
        if twin != name and not allowed:
            raise InputError(
                f"{origin}, {place(_first(codes, code))}: {name!r} differs from the class {twin!r} only in case, "
                "spacing or notation. Set data.similar_labels=merge to count them as one class, or "
                "data.similar_labels=keep to count them as two."
            )
    return [usual[_twin_key(name)] for name in names]


def _twin_key(name: str) -> str:
    if _NUMBER.fullmatch(name):
        return f"{Decimal(name):f}".rstrip("0").rstrip(".") if "." in name else str(Decimal(name))
    return unicodedata.normalize("NFKC", name).casefold().replace(" ", "").removesuffix(".")


def _first(codes: np.ndarray, code: int) -> int:
    return int(np.argmax(codes == code))
