"""Reading .npy and .npz files."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from rs_lightning.data.inputs import CHUNK_VALUES, Chunk, FileOptions, Inputs
from rs_lightning.errors import InputError

ARRAY_SUFFIXES = (".npy", ".npz")
_ARRAY_NAMES = ("x_test", "test_images", "x", "images")
_MOST_GIB = 32  # of the arrays that are read from one .npz file
_LARGEST = float(np.finfo(np.float32).max)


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
        check_finite(values, origin, start)
        yield Chunk(values[:, None] if values.ndim == 1 else values)


def refuse_keep(options: FileOptions) -> None:
    if options.keep:
        raise InputError("--keep, --label and --by name a table's columns, and this input is none. Leave them out.")


def check_finite(values: np.ndarray, origin: object, first_row: int = 0) -> None:
    """Networks compute in float32, where larger numbers are infinite."""
    if (
        values.dtype.kind == "f"
        and values.size
        and not -_LARGEST <= float(values.min()) <= float(values.max()) <= _LARGEST
    ):
        row = first_row + np.argwhere(~(np.abs(values) <= np.float64(_LARGEST)))[0][0]
        raise InputError(f"{origin}, row {row}: a value is NaN or infinite, or beyond {_LARGEST:.0e}. Fill it in.")


class Archive:
    """A .npz file. An array is read when it is asked for."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"There is no file {path}. Check the path.")
        self.path = path
        with _reading(path), zipfile.ZipFile(path) as file:
            self._sizes = {member.filename.removesuffix(".npy"): member.file_size for member in file.infolist()}
        self.names = list(self._sizes)

    def read(self, names: list[str]) -> list[np.ndarray]:
        if (gib := sum(self._sizes[name] for name in names) / 2**30) > _MOST_GIB:
            raise InputError(
                f"{self.path} has {gib:,.0f} GiB of arrays, and the limit is {_MOST_GIB}. Use fewer examples or a "
                "narrower type; or image files, which need not fit in memory."
            )
        with _reading(self.path), np.load(self.path, allow_pickle=False) as file:
            arrays = [file[name] for name in names]
            # NumPy gives any other file's bytes, and any number of items that take no bytes.
            if not all(isinstance(array, np.ndarray) and array.itemsize for array in arrays):
                raise ValueError("a member holds no values")
        return arrays


def _load(path: Path, name: str | None) -> np.ndarray:
    with _reading(path), path.open("rb") as file:
        if file.read(2) != b"PK":
            return np.lib.format.open_memmap(path, "r")
    archive = Archive(path)
    names = archive.names
    usual = (found for wanted in _ARRAY_NAMES for found in names if found.lower() == wanted)
    name = name or (names[0] if len(names) == 1 else next(usual, None))
    if name is None or name not in names:
        raise InputError(f"{path} has the arrays {', '.join(names)}. Name the inputs with --array, or call them x.")
    return archive.read([name])[0]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise InputError(f"{path} does not fit in memory ({error}). Use fewer examples or a narrower type.") from error
    except (ValueError, OverflowError, OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        if "Object arrays" in str(error):  # NumPy's own remedy is to unpickle them.
            raise InputError(
                f"{path} has arrays of Python objects, which are never loaded. Save numbers, or strings by "
                "labels.astype(str)."
            ) from error
        raise InputError(
            f"{path} is truncated or is not NumPy's {path.suffix} ({error}). Write it with numpy.savez, or numpy.save "
            "for a .npy file."
        ) from error
