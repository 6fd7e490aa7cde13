"""Whatever a user gives a model to predict on, cut into chunks so that memory does not grow with its size."""

import math
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
from PIL import Image
from torch import Tensor

from rs_lightning.data.array_encoder import ArrayEncoder
from rs_lightning.data.image_encoder import ImageEncoder
from rs_lightning.data.image_files import SUFFIXES, find_images
from rs_lightning.data.table_encoder import TableEncoder, as_rows
from rs_lightning.data.tables import Table
from rs_lightning.data.text_encoder import TextEncoder
from rs_lightning.errors import InputError

_CHUNK_VALUES = 1_000_000
_SLOW_CHUNK = 256  # texts and image files, for a progress bar that moves
_ARRAY_NAMES = ("x_test", "test_images", "x", "images")


@dataclass
class Chunk:
    """`raw` is for the encoder, and `columns` go to the output beside the predictions."""

    raw: Any
    columns: dict[str, list[str]] = field(default_factory=dict)


@dataclass
class Inputs:
    chunks: Iterator[Chunk]
    length: int | None  # an estimate, for a progress bar


def open_inputs(x: Any, encoder: Any) -> Inputs:
    """A string is a text for a text model, and a path for any other."""
    if isinstance(x, PathLike) or (isinstance(x, str) and not isinstance(encoder, TextEncoder)):
        return open_file(Path(x).expanduser(), encoder)
    if isinstance(encoder, TableEncoder):
        x = as_rows(x, encoder.names)
        return _sliced(x, max(_CHUNK_VALUES // len(encoder.names), 1000))
    if isinstance(encoder, TextEncoder):
        if isinstance(x, pd.DataFrame | Mapping) or (isinstance(x, list) and x and isinstance(x[0], Mapping)):
            return _sliced(as_rows(x, encoder.names), _SLOW_CHUNK)
        texts = [x] if isinstance(x, str) else x
        return _sliced(["" if pd.isna(text) is True else text for text in texts], _SLOW_CHUNK)
    if isinstance(encoder, ImageEncoder):
        x = [x] if isinstance(x, Image.Image) else x.numpy(force=True) if isinstance(x, Tensor) else x
        if isinstance(x, np.ndarray) and x.ndim == 3 and x.shape[-1] in (1, 3, 4):
            raise InputError(f"An array of shape {x.shape} looks like one image. Pass [image].")
        return _sliced(x if isinstance(x, np.ndarray) else list(x), _SLOW_CHUNK)
    if isinstance(encoder, ArrayEncoder):
        x = x.numpy(force=True) if isinstance(x, Tensor) else np.asarray(x)
        if x.ndim == 0 or x.dtype.kind not in "biuf":
            raise InputError(f"The model takes numbers of shape {('N', *encoder.shape)}, got {x.dtype} {x.shape}.")
        x = _checked(x, "The input", 0)
        return _sliced(x, max(_CHUNK_VALUES // math.prod(encoder.shape), 1))
    return Inputs(iter([Chunk(x)]), None)


def open_file(
    path: Path,
    encoder: Any,
    *,
    keep: Sequence[str] = (),
    sheet: str | None = None,
    decimal: str | None = None,
    array: str | None = None,
) -> Inputs:
    if not path.exists():
        raise InputError(f"There is no file or folder {path}. Check the path.")
    suffix = path.suffix.lower()
    if isinstance(encoder, TableEncoder | TextEncoder):
        if path.is_dir() or suffix in (".npy", ".npz", *SUFFIXES):
            raise InputError(f"This model takes a table, and {path} is none. Give a CSV, TSV, xlsx or Parquet file.")
        table = Table(path, [*encoder.names, *keep], sheet=sheet, decimal=decimal)
        size = _SLOW_CHUNK if isinstance(encoder, TextEncoder) else None
        return Inputs(_table_chunks(table, size, keep), table.length)
    if keep:
        raise InputError("--keep copies a table's columns, and this model takes no table. Leave it out.")
    if suffix in (".npy", ".npz"):
        with _array_file(path, array) as (_, shape, _, _):
            return Inputs(_array_chunks(path, array), shape[0])
    if not isinstance(encoder, ImageEncoder):
        raise InputError(f"This model takes arrays, and {path} holds none. Give a .npy or .npz file.")
    files = find_images(path) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} holds no images. Check the path.")
    root = path if path.is_dir() else path.parent
    parts = (chunk.raw for chunk in _sliced(files, _SLOW_CHUNK).chunks)
    return Inputs((Chunk(part, {"file": [_name(file, root) for file in part]}) for part in parts), len(files))


def _sliced(raw: Any, size: int) -> Inputs:
    return Inputs((Chunk(raw[start : start + size]) for start in range(0, len(raw), size)), len(raw))


def _table_chunks(table: Table, size: int | None, keep: Sequence[str]) -> Iterator[Chunk]:
    for rows in table.chunks(size):
        yield Chunk(rows, {str(rows.cells(name).name): rows.texts(name) for name in keep})
    if table.gap:
        warnings.warn(
            f"{table.path}, {table.gap}: a row of empty cells gets no prediction, so later rows move up in the output.",
            stacklevel=2,
        )


def _name(file: Path, root: Path) -> str:
    return file.relative_to(root).as_posix().encode(errors="backslashreplace").decode()


def _array_chunks(path: Path, name: str | None) -> Iterator[Chunk]:
    """NumPy can map a .npy file but reads a .npz whole, so both are read here, a chunk at a time."""
    with _array_file(path, name) as (file, shape, by_column, dtype):
        width = math.prod(shape[1:])
        size = shape[0] if by_column else max(_CHUNK_VALUES // width, 1)
        for start in range(0, shape[0], size):
            count = min(size, shape[0] - start)
            values = np.frombuffer(file.read(count * width * dtype.itemsize), dtype)
            values = values.reshape((count, *shape[1:]), order="F" if by_column else "C")
            yield Chunk(_checked(values.astype(dtype.newbyteorder("=")), path, start))


def _checked(values: np.ndarray, origin: object, first_row: int) -> np.ndarray:
    if not np.isfinite(values).all():
        row = first_row + np.argwhere(~np.isfinite(values))[0][0]
        raise InputError(f"{origin}, row {row}: a value is NaN or infinite, which this model cannot take. Fill it in.")
    return values[:, None] if values.ndim == 1 else values


@contextmanager
def _array_file(path: Path, name: str | None) -> Iterator[tuple[IO[bytes], tuple[int, ...], bool, np.dtype]]:
    try:
        with _array_bytes(path, name) as file:
            first = np.lib.format.read_magic(file) == (1, 0)
            header = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
            shape, by_column, dtype = header(file)
            if dtype.kind not in "biuf" or not shape or 0 in shape:
                raise InputError(f"{path} must hold numbers, a row per example, but holds {dtype} of shape {shape}.")
            yield file, shape, by_column, dtype
    except InputError:
        raise
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is truncated or is not NumPy's ({error}). Write it with numpy.save.") from error


def _array_bytes(path: Path, name: str | None) -> IO[bytes]:
    if path.suffix.lower() == ".npy":
        return path.open("rb")
    with zipfile.ZipFile(path) as archive:  # An open member keeps the file open.
        names = [member.removesuffix(".npy") for member in archive.namelist()]
        usual = (found for wanted in _ARRAY_NAMES for found in names if found.lower() == wanted)
        name = name or (names[0] if len(names) == 1 else next(usual, None))
        if name not in names:
            raise InputError(f"{path} has the arrays {', '.join(names)}. Name the inputs with --array, or call them x.")
        return archive.open(f"{name}.npy")
