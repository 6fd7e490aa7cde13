"""From labels as users store them to sorted class names and integer codes."""

import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from rs_lightning.display.terminal import printable
from rs_lightning.errors import InputError, suggestion
from rs_lightning.numerics.class_names import NUMBER, UNKNOWN, UNLABELLED, find_classes, name_of, spelling, twin_key

SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!")
# Up to this many distinct values pass for classes whatever they look like: half-star ratings, say.
_FEW_CLASSES = 20
# More fractions than that are codes, such as 250.01, if the typical one has this many examples.
_EXAMPLES_OF_A_CODE = 20
_MULTI_LABEL = "Multi-label data is not supported: give each example exactly one class."


def _position(index: int) -> str:
    return f"position {index}"


def encode_labels(
    values: Sequence | np.ndarray,
    origin: str,
    *,
    similar: str = "refuse",
    trust: bool | None = None,
    place: Callable[[int], str] = _position,
) -> tuple[list[str], np.ndarray]:
    """The sorted class names, and each label's index among them as int64.

    Labels are strings, numbers, booleans, an (N, 1) column of these, or one-hot rows. `origin` and `place(index)` say
    where they are, for errors. Names that differ only in case or spacing are `similar`: "refuse", "merge" or "keep".
    `trust` takes the labels for classes, even if they look continuous or like lists.
    """
    if similar not in ("refuse", "merge", "keep"):
        raise InputError(f"data.similar_labels must be refuse, merge or keep, not {similar!r}.")
    spellings, codes = _distinct_spellings(values, origin, place)
    names = _class_names(spellings, similar)
    if not trust:
        _refuse_continuous(names, codes, origin)
        _refuse_combinations(names, codes, origin, place)
    if similar != "keep":
        names = _merge_twins(names, codes, origin, place, allowed=similar == "merge")
    numeric = all(NUMBER.fullmatch(name) for name in names)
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
    names, codes = _distinct_spellings(values, origin, place)
    found = find_classes(names, classes, name_of, *[twin_key] * (similar == "merge"))
    if (found < 0).any():
        code = int(found.argmin())
        twin = any(twin_key(names[code]) == twin_key(known) for known in classes)
        remedy = "Set data.similar_labels=merge" if twin else "Add training examples of it, or remove its rows"
        raise InputError(
            f"{origin}, {place(_first(codes, code))}: the class {names[code]!r} does not occur in the training data."
            f"{suggestion(names[code], classes)} {remedy}."
        )
    return found[codes]


def known_labels(values: Any, classes: Sequence[str]) -> np.ndarray:
    """Each label's index among a model's `classes`: UNLABELLED where it is empty, and UNKNOWN where it is no class."""
    labels = np.asarray(values) if hasattr(values, "__array__") else np.array(values, dtype=object)
    codes, distinct = pd.factorize(labels, use_na_sentinel=False)
    names = [spelling(value) for value in distinct]
    found = find_classes(names, classes, name_of, twin_key, lambda name: twin_key(name.replace(",", ".")))
    blank = [name in ("", "NA", "NaN", "nan", *SPREADSHEET_ERRORS) for name in names]
    return np.where(found >= 0, found, np.where(blank, UNLABELLED, UNKNOWN))[codes]


def _class_names(spellings: list[str], similar: str) -> list[str]:
    """ "3.0" is the class "3", except among codes such as 250.0 and 250.00."""
    names = [name_of(text) for text in spellings]
    ways = defaultdict(set)
    for name, text in zip(names, spellings, strict=True):
        ways[name].add(text)
    several = {name: texts for name, texts in ways.items() if len(texts) > 1}
    if similar == "keep":
        codes = bool(several) or any("." in name and NUMBER.fullmatch(name) for name in names)
    else:
        codes = similar == "refuse" and any(texts != {name, f"{name}.0"} for name, texts in several.items())
    return spellings if codes else names


def _distinct_spellings(values: Any, origin: str, place: Callable[[int], str]) -> tuple[list[str], np.ndarray]:
    """The spelling of each distinct stored value, and which of them each label is. Spellings may repeat."""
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
    names = [spelling(value) for value in distinct]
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


def _refuse_continuous(names: list[str], codes: np.ndarray, origin: str) -> None:
    different = sorted(set(names))
    numeric = all(NUMBER.fullmatch(name) for name in different)
    fractions = numeric and any("." in name for name in different)
    many, mostly_unique = len(different) > _FEW_CLASSES, len(different) > len(codes) / 2
    if not ((many and mostly_unique) or (fractions and (many or (mostly_unique and len(different) > 2)))):
        return
    found = (
        f"has {len(different):,} different values in {len(codes):,} examples, such as "
        f"{', '.join(printable(name[:30]) for name in different[:3])}"
    )
    if np.median(np.bincount(codes)) < _EXAMPLES_OF_A_CODE:
        kind = "looks continuous" if numeric else "looks like an identifier or free text"
        raise InputError(
            f"{origin} {kind}: it {found}. Choose other labels, or bin these into classes. If they are classes, set "
            "data.trust_labels=true."
        )
    warnings.warn(f"{origin} {found}, and each is taken as a class. data.trust_labels=true confirms it.", stacklevel=2)


def _refuse_combinations(names: list[str], codes: np.ndarray, origin: str, place: Callable[[int], str]) -> None:
    """Catch "cat;dog" beside "cat" and "dog", or beside "dog;fox". "Washington, DC" is an ordinary name."""
    parts = [[part.strip(" '\"") for part in re.split("[;|,]", name.strip("[]{}"))] for name in names]
    alone = {items[0] for items in parts if len(items) == 1}
    positions = defaultdict(set)
    for items in parts:
        for position, item in enumerate(items):
            positions[item].add(position)
    for code, items in enumerate(parts):
        # Ranges such as "[0, 10]" and "[10, 20]" share their ends, so a number has to stand alone to count.
        moving = [item for item in items if len(positions[item]) > 1 and (item in alone or item[:1].isalpha())]
        if ", " in names[code] and not all(item in alone or item in moving for item in items):
            moving = []  # Places and people share words, so there each part has to look like a class.
        printed_list = names[code].startswith(("['", '["'))
        if len(items) > 1 and (moving or printed_list or alone.issuperset(items)):
            raise InputError(
                f"{origin}, {place(_first(codes, code))}: {names[code]!r} lists several classes. {_MULTI_LABEL} "
                "If this is one class, set data.trust_labels=true."
            )


def _merge_twins(
    names: list[str], codes: np.ndarray, origin: str, place: Callable[[int], str], *, allowed: bool
) -> list[str]:
    """Give names that differ only in case or spacing their most common spelling."""
    usual: dict[str, str] = {}
    for code in np.argsort(-np.bincount(codes), kind="stable"):
        name = names[code]
        twin = usual.setdefault(twin_key(name), name)
        if twin != name and not allowed:
            raise InputError(
                f"{origin}, {place(_first(codes, code))}: {name!r} differs from the class {twin!r} only in case, "
                "spacing or notation. Set data.similar_labels=merge to count them as one class, or "
                "data.similar_labels=keep to count them as two."
            )
    return [usual[twin_key(name)] for name in names]


def _first(codes: np.ndarray, code: int) -> int:
    return int(np.argmax(codes == code))
