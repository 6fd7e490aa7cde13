"""Which files a prediction may write. It needs no torch, so that the command can refuse at once."""

import csv
from collections.abc import Iterable, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path

from rs_lightning.errors import InputError

TABLES = (".csv", ".tsv", ".parquet")


def check_output(name: str, path: Path, suffixes: Sequence[str], arguments: Iterable[object]) -> None:
    """Refuse another kind of file, one that the call's other `arguments` name, and one that is not our output."""
    if path.suffix.lower() not in suffixes or (path.exists() and not path.is_file()):
        raise InputError(f"{name} must name a file that ends in {' or '.join(suffixes)}, not {path}.")
    read = [Path(argument).expanduser() for argument in arguments if isinstance(argument, str | PathLike)]
    if path.exists() and any(other.exists() and path.samefile(other) for other in read):
        raise InputError(f"{name} {path} would overwrite an input. Choose another name.")
    if path.exists() and path.stat().st_size and not _is_ours(path):
        raise InputError(
            f"{name} {path} exists, and is not an earlier result. Choose another name, or delete the file."
        )


def _is_ours(path: Path) -> bool:
    """Predictions end with their own columns, and an ONNX export with its metadata. A plot is redrawn freely."""
    suffix = path.suffix.lower()
    if suffix == ".png":
        return True
    if suffix == ".onnx":
        return b"\x0a\x0dpreprocessing" in path.read_bytes()
    names: list[str] = []
    with suppress(ValueError, csv.Error):
        if suffix == ".parquet":
            from pyarrow.parquet import read_schema

            names = read_schema(path).names
        else:
            with path.open(encoding="utf-8", errors="replace", newline="") as file:
                names = next(csv.reader(file, delimiter="\t" if suffix == ".tsv" else ","), [])
    own = names[names.index("prediction") + 1 :] if "prediction" in names else []
    return len(own) > 1 and all(name.startswith("p_") for name in own)
