"""The `arrays` source: a .npz file with Keras's or MedMNIST's key names."""

import zipfile
import zlib
from functools import partial
from pathlib import Path

import numpy as np

from rs_lightning.data.encoders.array import ArrayEncoder
from rs_lightning.data.labels import encode_labels, match_labels
from rs_lightning.data.source import TEST, TRAIN, VAL, Source
from rs_lightning.errors import InputError

_KEYS = {
    TRAIN: [("x_train", "y_train"), ("train_images", "train_labels"), ("x", "y")],
    VAL: [("x_val", "y_val"), ("x_valid", "y_valid"), ("val_images", "val_labels")],
    TEST: [("x_test", "y_test"), ("test_images", "test_labels")],
}


def read_arrays(
    path: str, standardize: bool = True, group: str | None = None, similar_labels: str = "refuse"
) -> Source:
    """`group` names an array with the group of each training example."""
    arrays = load_npz(Path(str(path)).expanduser())
    keys = _find_keys(arrays, path)
    first_x, first_y = keys[TRAIN]
    classes, training_labels = encode_labels(arrays[first_y], f"{path}, array {first_y}", similar=similar_labels)
    labels = []
    for x, y in keys.values():
        check_numbers(arrays[x], f"{path}, array {x}")
        if len(arrays[x]) != len(arrays[y]) or arrays[x].shape[1:] != arrays[first_x].shape[1:]:
            raise InputError(
                f"{path}: {x} has shape {arrays[x].shape}, but {y} has {len(arrays[y])} labels and {first_x} has "
                f"shape {arrays[first_x].shape}. Give one label per example, and all examples one shape."
            )
        labels.append(match_labels(arrays[y], classes, f"{path}, array {y}", similar=similar_labels))
    parts = np.repeat(list(keys), [len(codes) for codes in labels])
    groups = None
    if group is not None:
        if group not in arrays or arrays[group].shape != training_labels.shape:
            raise InputError(f"data.group={group} must name an array in {path} with one value per row of {first_x}.")
        groups = np.resize(np.unique(arrays[group], return_inverse=True)[1], len(parts))
    raw = np.concatenate([arrays[x] for x, _ in keys.values()])
    raw = raw[:, None] if raw.ndim == 1 else raw
    return Source(
        classes, np.concatenate(labels), parts, raw, partial(ArrayEncoder.fit, standardize=standardize), groups
    )


def load_npz(path: Path) -> dict[str, np.ndarray]:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a .npz file, or is truncated. Write it with numpy.savez.")
    try:
        with np.load(path, allow_pickle=False) as file:
            return dict(file)
    except (ValueError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(
            f"Cannot read {path}: {error}. Arrays of Python objects are never loaded; save numbers, or strings by "
            "labels.astype(str)."
        ) from error


def check_numbers(array: np.ndarray, origin: str) -> None:
    if array.dtype.kind not in "biuf" or array.ndim == 0:
        raise InputError(f"{origin} must hold numbers, a row per example, but holds {array.dtype}. Try data=table.")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        row = np.argwhere(~np.isfinite(array))[0][0]
        raise InputError(f"{origin}, row {row}: a value is NaN or infinite. Fill it in, or use data=table.")


def _find_keys(arrays: dict[str, np.ndarray], path: str) -> dict[int, tuple[str, str]]:
    actual = {key.lower(): key for key in arrays}
    found: dict[int, tuple[str, str]] = {}
    for part, pairs in _KEYS.items():
        for x, y in pairs:
            if x in actual and y in actual:
                found.setdefault(part, (actual[x], actual[y]))
            elif x in actual and part != TRAIN:
                raise InputError(f"{path} has {actual[x]} but no {y}. Add the labels, or remove {actual[x]}.")
    if TRAIN not in found:
        wanted = ", or ".join(f"{x} and {y}" for x, y in _KEYS[TRAIN])
        raise InputError(f"{path} needs the arrays {wanted}. It has: {', '.join(arrays) or 'none'}.")
    return found
