"""The `arrays` source: a .npz file with Keras's or MedMNIST's key names."""

import re
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from rs_lightning.data.array_files import Archive, check_finite
from rs_lightning.data.encoders.array import ArrayEncoder
from rs_lightning.data.groups import NO_GROUP, GroupIds
from rs_lightning.data.labels import encode_labels, match_labels
from rs_lightning.data.source import TEST, TRAIN, VAL, Source, positions_within
from rs_lightning.data.tables.dates import DateReading, parse_dates, proven_day_first
from rs_lightning.data.tables.split_columns import PART_NAMES
from rs_lightning.errors import InputError, suggestion

_KEYS = {
    TRAIN: [("x_train", "y_train"), ("train_images", "train_labels"), ("x", "y")],
    VAL: [("x_val", "y_val"), ("x_valid", "y_valid"), ("val_images", "val_labels")],
    TEST: [("x_test", "y_test"), ("test_images", "test_labels")],
}


def read_arrays(
    path: str,
    standardize: bool = True,
    group: str | None = None,
    similar_labels: str = "refuse",
    trust_labels: bool = False,
    split_by: str | None = None,
    split_time: str | bool | None = None,
    day_first: bool | None = None,
    batches: str = "shuffled",
) -> Source:
    """`group`, `split_by` and `split_time` name arrays with a value for each training example."""
    archive = Archive(Path(str(path)).expanduser())
    keys = _find_keys(archive.names, path)
    names = [name for pair in keys.values() for name in pair]
    arrays = dict(zip(names, archive.read(names), strict=True))
    first_x, first_y = keys[TRAIN]
    classes, _ = encode_labels(arrays[first_y], f"{path}, array {first_y}", similar=similar_labels, trust=trust_labels)
    labels = []
    for x, y in keys.values():
        _check_numbers(arrays[x], f"{path}, array {x}")
        if len(arrays[x]) != len(arrays[y]) or arrays[x].shape[1:] != arrays[first_x].shape[1:]:
            raise InputError(
                f"{path}: {x} has shape {arrays[x].shape}, but {y} has {len(arrays[y])} labels and {first_x} has "
                f"shape {arrays[first_x].shape}. Give one label per example, and all examples one shape."
            )
        labels.append(match_labels(arrays[y], classes, f"{path}, array {y}", similar=similar_labels))
    sizes = {part: len(codes) for part, codes in zip(keys, labels, strict=True)}
    parts = np.repeat(list(sizes), list(sizes.values()))
    raw = np.concatenate([arrays[x] for x, _ in keys.values()])
    raw = raw[:, None] if raw.ndim == 1 else raw
    fit = partial(ArrayEncoder.fit, standardize=standardize)
    source = Source(classes, np.concatenate(labels), parts, raw, fit, positions=positions_within(parts))
    if group is not None:
        batched = batches == "group"  # then only training needs them
        values = _per_example(archive, "group", str(group), {TRAIN: sizes[TRAIN]} if batched else sizes)
        codes = np.unique(values, return_inverse=True)[1] if batched else GroupIds()(values)
        source.groups = np.pad(codes, (0, len(parts) - len(codes)), constant_values=NO_GROUP)
    if split_by is not None:
        values = _per_example(archive, "split_by", str(split_by), sizes)
        codes = pd.factorize(pd.Series(values).replace("", None))[0]
        units = np.pad(codes, (0, len(parts) - len(codes)), constant_values=-1)
        source.units = np.where(units < 0, len(parts) + np.arange(len(parts)), units)  # an unknown one is on its own
    if split_time is True:
        source.times = np.arange(len(parts))
    elif split_time is not None:
        values = _per_example(archive, "split_time", str(split_time), sizes)
        times = _ranked_times(values, f"{path}, array {split_time}", day_first)
        source.times = np.concatenate([times, len(parts) + parts[len(times) :]])
    return source


def _per_example(archive: Archive, setting: str, name: str, sizes: dict[int, int]) -> np.ndarray:
    """The values of every part end to end, as far as the file has them: `id` or `id_train` goes with `id_test`."""
    stem = re.sub(r"^train_|_train$", "", name, flags=re.IGNORECASE)
    actual = {key.lower(): key for key in archive.names}
    found = []
    for part, size in sizes.items():
        words = [word for word, meant in PART_NAMES.items() if meant == part]
        usual = [key.lower() for word in words for key in (f"{stem}_{word}", f"{word}_{stem}")]
        key = name if part == TRAIN and name in archive.names else next((actual[k] for k in usual if k in actual), None)
        if key is None and part == TRAIN:
            raise InputError(
                f"data.{setting}={name} must name an array in {archive.path}.{suggestion(name, archive.names)} It "
                f"has: {', '.join(archive.names)}."
            )
        if key is None:
            warnings.warn(
                f"{archive.path} has no array {stem}_{words[0]}, so data.{setting} cannot be checked on your held-out "
                "examples. Add it.",
                stacklevel=2,
            )
            break
        (values,) = archive.read([key])
        if values.shape not in ((size,), (size, 1)) or values.dtype.kind not in "biufUSM":
            raise InputError(
                f"{archive.path}: for data.{setting}, {key} must have one value for each of {size:,} examples, and "
                f"has {values.dtype} of shape {values.shape}."
            )
        found.append(values.ravel())
    if len({values.dtype.kind in "US" for values in found}) > 1:
        raise InputError(f"{archive.path}: the arrays of data.{setting} mix text and numbers. Store them in one way.")
    joined = np.concatenate(found)
    return np.char.decode(joined, "latin-1") if joined.dtype.kind == "S" else joined


def _ranked_times(values: np.ndarray, origin: str, day_first: bool | None) -> np.ndarray:
    distinct, which = np.unique(values, return_inverse=True)
    if distinct.dtype.kind == "U":
        texts = distinct.tolist()
        order = proven_day_first(texts) if day_first is None else day_first
        distinct = parse_dates(texts, DateReading(order), lambda i: f"{origin}: {texts[i]!r}", "data.")
    if (missing := pd.isna(distinct)[which]).any():
        raise InputError(f"{origin}, row {missing.argmax()}: the time is missing. Fill it in, or remove the example.")
    return np.unique(distinct, return_inverse=True)[1][which]


def _check_numbers(array: np.ndarray, origin: str) -> None:
    if array.dtype.kind not in "biuf" or array.ndim == 0 or 0 in array.shape[1:]:
        raise InputError(
            f"{origin} must hold numbers, a row per example, but holds {array.dtype} of shape {array.shape}. Try "
            "data=table."
        )
    check_finite(array, origin)


def _find_keys(names: list[str], path: str) -> dict[int, tuple[str, str]]:
    actual = {key.lower(): key for key in names}
    found: dict[int, tuple[str, str]] = {}
    for part, pairs in _KEYS.items():
        for x, y in pairs:
            if x in actual and y in actual:
                found.setdefault(part, (actual[x], actual[y]))
            elif x in actual and part != TRAIN:
                raise InputError(f"{path} has {actual[x]} but no {y}. Add the labels, or remove {actual[x]}.")
    if TRAIN not in found:
        wanted = ", or ".join(f"{x} and {y}" for x, y in _KEYS[TRAIN])
        raise InputError(f"{path} needs the arrays {wanted}. It has: {', '.join(names) or 'none'}.")
    return found
