"""Files that are written whole or not at all, and that say which format they have."""

import glob
import json
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rs_lightning.errors import InputError

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block succeeds."""
    with replacing_all(path) as (scratch,):
        yield scratch


@contextmanager
def replacing_all(*paths: Path) -> Iterator[list[Path]]:
    """For files that belong together: none is replaced until all are on the disk."""
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
    scratches = [path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part") for path in paths]
    try:
        yield scratches
        for scratch in scratches:
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
        for scratch, path in zip(scratches, paths, strict=True):
            scratch.replace(path)
    finally:
        for scratch in scratches:
            scratch.unlink(missing_ok=True)


@contextmanager
def clearing_leftovers(path: Path) -> Iterator[None]:
    """Remove the scratch files of killed attempts at `path`: those that nobody wrote to while the block ran."""
    before = _scratch_sizes(path)
    yield
    for scratch, _ in before & _scratch_sizes(path):
        with suppress(OSError):  # another user's
            scratch.unlink()


def _scratch_sizes(path: Path) -> set[tuple[Path, int]]:
    sizes = set()
    for scratch in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.part"):
        with suppress(OSError):
            sizes.add((scratch, scratch.stat().st_size))
    return sizes


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json_text(content))


def json_text(content: Mapping[str, Any]) -> str:
    """Strict JSON with a line per top-level key, which keeps a K×K matrix compact."""
    lines = (f"{json.dumps(k)}: {json.dumps(v, ensure_ascii=False, allow_nan=False)}" for k, v in content.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def read_json(path: Path, newest_format: int) -> dict[str, Any]:
    """Read one of our JSON files, refusing a damaged one and one from a later release."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{path} is truncated or damaged ({error}). Restore it from a copy, or run again.") from error
    check_format(content, newest_format, path)
    return content


def check_format(content: object, newest_format: int, origin: object) -> None:
    version = content.get("format") if isinstance(content, Mapping) else None
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{origin} has no format version, so rs_lightning did not write it. Check the path.")
    if version > newest_format:
        raise InputError(
            f"{origin} has format {version}, and this release reads up to format {newest_format}. Upgrade rs_lightning."
        )


def spreadsheet_text(text: str) -> str:
    """Quote text that a spreadsheet would run as a formula. Numbers such as -1 stay numbers."""
    risky = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if risky and not _NUMBER.fullmatch(text) else text
