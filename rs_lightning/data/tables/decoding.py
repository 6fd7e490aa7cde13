"""A table file's bytes as text."""

import codecs
import io
import lzma
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

import pyarrow as pa

from rs_lightning.data.tables.grids import LONGEST_CELL
from rs_lightning.errors import InputError

_SCAN_BLOCK = 1 << 22
_LONGEST_LINE = 4 * LONGEST_CELL
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".lz4": "lz4", ".zst": "zstd"}
# UTF-32 comes first, since its mark starts as that of UTF-16 does.
_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8-sig": (codecs.BOM_UTF8,),
}


@contextmanager
def open_text(path: Path, encoding: str, errors: str = "strict") -> Iterator[IO[str]]:
    """The file's text, decompressed as its suffix says."""
    try:
        suffix = path.suffix.lower()
        with lzma.open(path) if suffix == ".xz" else pa.input_stream(path, _COMPRESSIONS.get(suffix)) as stream:
            yield io.TextIOWrapper(stream, encoding, errors, newline="")
    except (OSError, EOFError, lzma.LZMAError) as error:
        raise InputError(f"{path} is damaged, or not compressed as its name says ({error}). Copy it again.") from error


def survey(path: Path, stated: str | None, trained: str | None) -> tuple[str, int, bool]:
    """The file's encoding, its number of lines, and whether it has quotation marks.

    A byte-order mark or the user names the encoding, or else it is UTF-8. Training's is only for a file that is not,
    since most encodings would garble UTF-8 without an error.
    """
    with open_text(path, "latin-1") as file:
        start = file.read(4).encode("latin-1")
    named = next((name for name, marks in _MARKS.items() if start.startswith(marks)), stated)
    for encoding in [named] if named else ["utf-8", trained] if trained else ["utf-8"]:
        try:
            with suppress(UnicodeError), open_text(path, encoding) as file:
                return encoding, *_scan(path, file)
        except LookupError:
            raise InputError(f"There is no text encoding {encoding!r}. Try utf-8, cp1252 or shift_jis.") from None
    raise InputError(
        f"{path}, line {_undecodable_line(path, encoding)} is not text in {encoding}. Name the file's encoding with "
        "data.encoding in training or --encoding in prediction: Excel in Western Europe and the Americas saves "
        "cp1252. Or save the table as CSV in UTF-8, as xlsx or as Parquet."
    )


def _scan(path: Path, file: IO[str]) -> tuple[int, bool]:
    lines, quotes, unbroken = 0, False, 0
    while block := file.read(_SCAN_BLOCK):
        if not lines and block.count("\0", 0, 64) > 4:
            raise UnicodeError("no text")
        unbroken = 0 if "\n" in block or "\r" in block else unbroken + len(block)
        if unbroken > _LONGEST_LINE:
            raise InputError(
                f"{path}, line {lines + 1} is too long. A line may have {_LONGEST_LINE:,} characters, and a cell "
                f"{LONGEST_CELL:,}. Shorten it."
            )
        lines, quotes = lines + block.count("\n"), quotes or '"' in block
    return lines, quotes


def _undecodable_line(path: Path, encoding: str) -> int:
    """The first that changes when what cannot be decoded is left out. A decoder's error knows only its own block."""
    with (
        suppress(UnicodeError),
        open_text(path, encoding, "replace") as marked,
        open_text(path, encoding, "ignore") as cleaned,
    ):
        for number, line in enumerate(iter(partial(marked.readline, _LONGEST_LINE), ""), start=1):
            if line != cleaned.readline(_LONGEST_LINE) or "\0" in line:
                return number
    return 1
