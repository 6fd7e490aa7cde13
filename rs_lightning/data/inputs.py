"""New data to predict on, cut into chunks so that memory does not grow with its size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

CHUNK_VALUES = 1_000_000
SLOW_CHUNK = 256  # texts and image files, for a progress bar that moves


@dataclass
class FileOptions:
    """How to read new data: the flags of rs-predict."""

    keep: Sequence[str] = ()
    sheet: str | None = None
    decimal: str | None = None
    array: str | None = None
    encoding: str | None = None
    root: str | None = None
    accept_changes: bool = False


@dataclass
class Chunk:
    """`raw` is for the encoder, and `columns` go to the output beside the predictions."""

    raw: Any
    columns: dict[str, list[str]] = field(default_factory=dict)


@dataclass
class Inputs:
    chunks: Iterator[Chunk]
    length: int | None  # an estimate, for a progress bar
    blanks: list[int] = field(default_factory=list)  # for each empty row among those read, how many inputs precede it


def sliced(raw: Any, size: int) -> Inputs:
    return Inputs((Chunk(raw[start : start + size]) for start in range(0, len(raw), size)), len(raw))
