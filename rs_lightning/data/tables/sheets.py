"""A sheet of an xlsx workbook."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np

from rs_lightning.data.tables.cells import as_objects
from rs_lightning.data.tables.grids import LONGEST_CELL, Blocks, Grid, Numbered, find_header, top
from rs_lightning.data.tables.merged import filled_down, find_merges
from rs_lightning.errors import InputError, suggestion

_MOST_UNPACKED = 4 << 30
_SCAN_BLOCK = 1 << 20
_ESCAPED = re.compile("_x(00[01][0-9A-F])_")  # a control character, such as a carriage return


class Sheet(Grid):
    """The named sheet, or else the one visible sheet that has the `wanted` columns."""

    def __init__(
        self, path: Path, wanted: Sequence[str], header: bool | None, sheet: str | None, trained: str | None
    ) -> None:
        self.path = path
        with _refusing_damage(path):
            _check_archive(path)
        with _workbook(path) as book:
            if sheet is not None and sheet not in book.sheetnames:
                raise InputError(
                    f"{path} has no sheet {sheet!r}, only {book.sheetnames}.{suggestion(sheet, book.sheetnames)}"
                )
            pages = [book[sheet]] if sheet is not None else [p for p in book.worksheets if p.sheet_state == "visible"]
            lengths = {page.title: page.max_row for page in pages}
            samples = {page.title: sample for page in pages if (sample := top(_rows(page)))}
        if not samples:
            raise InputError(f"{path} is empty. Export the table again.")
        found = {title: header is False or find_header(sample, wanted)[0] for title, sample in samples.items()}
        titles = [title for title in found if found[title] == max(found.values())]
        if len(titles) > 1 and trained in titles:
            warnings.warn(
                f"{path}: reading the sheet {trained!r}, as in training. --sheet chooses another.", stacklevel=2
            )
            titles = [trained]
        if len(titles) > 1 and found[titles[0]]:
            raise InputError(
                f"{path} has the table's columns in several sheets: {titles}. "
                "Choose one with data.sheet=NAME in training, or --sheet NAME in prediction."
            )
        self._title = max(titles, key=lambda title: len(samples[title]))
        sample = samples[self._title]
        self._take_header(sample, wanted, header)
        with _workbook(path) as book:
            self._merges = find_merges(book[self._title])
        self.length = lengths[self._title] and lengths[self._title] - self._header_at
        # Only the columns that hold something count, so that a note far to the right does not make thousands.
        rows = [row for number, row in sample if number >= self._header_at]
        filled = sorted({p for row in rows for p, cell in enumerate(row) if cell is not None and str(cell).strip()})
        if header is False:
            self.header = dict.fromkeys(range(filled[0], filled[-1] + 1))
        else:
            last = max(p for p, cell in enumerate(rows[0]) if cell is not None and str(cell).strip())
            self.header = {p: rows[0][p] for p in filled if p <= last}

    def blocks(self, positions: Sequence[int], size: int) -> Blocks:
        with _workbook(self.path) as book:
            # A sheet stores no empty cells at a row's end.
            body = (
                (n, [row[p] if p < len(row) else None for p in positions])
                for n, row in filled_down(self._body(_rows(book[self._title])), self._merges)
            )
            while block := list(islice(body, size)):
                numbers, rows = zip(*block, strict=True)
                yield np.array(numbers), [as_objects(cells) for cells in zip(*rows, strict=True)]


def _check_archive(path: Path) -> None:
    """Refuse what is no workbook, or would fill the memory when unpacked."""
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if "content.xml" in names:
            raise InputError(f"{path} is an OpenDocument file, which is not read. Save it as xlsx or CSV.")
        if "xl/workbook.bin" in names:
            raise InputError(f"{path} is a binary xlsb workbook, which is not read. Save it as xlsx or CSV.")
        if not any(name.startswith("xl/") for name in names):
            raise InputError(f"{path} is a zip archive, and no table. Unpack it, or compress the table as .gz.")
        if sum(part.file_size for part in archive.infolist()) > _MOST_UNPACKED:
            raise InputError(f"{path} unpacks to over {_MOST_UNPACKED >> 30} GiB. Save it as CSV or Parquet.")
        for part in archive.infolist():
            if part.file_size > LONGEST_CELL and part.filename.endswith(".xml"):
                with archive.open(part) as xml:
                    unbroken = 0
                    while block := xml.read(_SCAN_BLOCK):
                        unbroken = 0 if b"<" in block else unbroken + len(block)
                        if unbroken > LONGEST_CELL:
                            raise InputError(f"{path} has a cell of over {LONGEST_CELL:,} characters. Shorten it.")


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, KeyError, ParseError, OSError) as error:
        raise InputError(f"{path} is damaged or is not an xlsx workbook ({error}). Save it as xlsx again.") from error


@contextmanager
def _workbook(path: Path) -> Iterator[Any]:
    import openpyxl

    with path.open("rb") as file, _refusing_damage(path):
        try:
            with warnings.catch_warnings(action="ignore"):  # About styles and extensions that hold no data.
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{path} has styles or properties that cannot be read. Save it again in a spreadsheet, or as CSV."
            ) from error
        yield book


def _rows(page: Any) -> Iterator[Numbered]:
    page.reset_dimensions()  # Some programs store a wrong size, which would cut the table short.
    for number, row in enumerate(page.iter_rows(values_only=True), start=1):
        row = [_unescaped(cell) if isinstance(cell, str) and "_x" in cell else cell for cell in row]
        yield number, row if any(cell is not None and str(cell).strip() for cell in row) else ()


def _unescaped(text: str) -> str:
    return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), text)
