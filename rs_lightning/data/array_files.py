"""New data in .npy and .npz files."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rs_lightning.data.inputs import CHUNK_VALUES, Chunk, FileOptions, Inputs
from rs_lightning.errors import InputError

ARRAY_SUFFIXES = (".npy", ".npz")
_ARRAY_NAMES = ("x_test", "test_images", "x", "images")


def array_inputs(path: Path, options: FileOptions) -> Inputs:
    """A .npy file is mapped and read a chunk at a time. The array of a .npz file is read whole."""
    refuse_keep(options)
    if path.suffix.lower() not in ARRAY_SUFFIXES:
        raise InputError(f"This model takes arrays, and {path} holds none. Give a .npy or .npz file.")
    array = _load(path, options.array)
    if array.dtype.kind not in "biuf" or not array.shape or 0 in array.shape:
        raise InputError(
            f"{path} must hold numbers, a row per example, but holds {array.dtype} of shape {array.shape}."
        )
    return Inputs(array_chunks(array, path), len(array))


def array_chunks(array: np.ndarray, origin: object) -> Iterator[Chunk]:
    size = max(CHUNK_VALUES // max(math.prod(array.shape[1:]), 1), 1)
    for start in range(0, len(array), size):
        values = np.array(array[start : start + size], array.dtype.newbyteorder("="))
        if not np.isfinite(values).all():
            row = start + np.argwhere(~np.isfinite(values))[0][0]
            raise InputError(
                f"{origin}, row {row}: a value is NaN or infinite, which this model cannot take. Fill it in."
            )
        yield Chunk(values[:, None] if values.ndim == 1 else values)


def refuse_keep(options: FileOptions) -> None:
    if options.keep:
        raise InputError("--keep copies a table's columns, and this model takes no table. Leave it out.")


def _load(path: Path, name: str | None) -> np.ndarray:
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            names = loaded.files
            usual = (found for wanted in _ARRAY_NAMES for found in names if found.lower() == wanted)
            if (name := name or (names[0] if len(names) == 1 else next(usual, None))) in names:
                return np.asarray(loaded[name])
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is truncated or is not NumPy's ({error}). Write it with numpy.save.") from error
    raise InputError(f"{path} has the arrays {', '.join(names)}. Name the inputs with --array, or call them x.")
