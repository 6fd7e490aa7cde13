"""A table file's bytes as text."""

import codecs
import io
import lzma
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import pyarrow as pa

from rs_lightning.data.tables.grids import LONGEST_CELL
from rs_lightning.errors import InputError

_SCAN_BLOCK = 1 << 22
_LONGEST_LINE = 4 * LONGEST_CELL


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """The file's text, decompressed as its suffix says."""
    try:
        with lzma.open(path) if path.suffix == ".xz" else pa.input_stream(path) as stream:
            yield io.TextIOWrapper(stream, encoding, newline="")
    except (OSError, EOFError, lzma.LZMAError) as error:
        raise InputError(f"{path} is damaged, or not compressed as its name says ({error}). Copy it again.") from error


def survey(path: Path, stated: str | None, trained: str | None) -> tuple[str, int, bool]:
    """The first encoding that decodes the whole file, its number of lines, and whether it has quotation marks."""
    with open_text(path, "latin-1") as file:
        marked = file.read(2).encode("latin-1") in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    for encoding in [stated] if stated else ["utf-16"] if marked else ["utf-8", trained or "cp1252"]:
        try:
            codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
            with suppress(UnicodeError), open_text(path, codec) as file:
                found = _scan(path, file)
                if encoding == "cp1252" and not (stated or trained):
                    warnings.warn(
                        f"{path} is not UTF-8, so it is read as Windows-1252. If that garbles it, name its encoding "
                        "with data.encoding in training, or --encoding in prediction.",
                        stacklevel=2,
                    )
                return codec, *found
        except LookupError:
            raise InputError(f"There is no text encoding {encoding!r}. Try utf-8, cp1251 or shift_jis.") from None
    raise InputError(
        f"{path} is not a table in a known format, or not in {stated or 'UTF-8'}. Name its encoding with "
        "data.encoding in training or --encoding in prediction, or save it as CSV in UTF-8, as xlsx or as Parquet."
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
