"""Delimited text and xlsx files as numbered rows of cells, and the search for the header among those rows."""

import codecs
import csv
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from rs_lightning.data.labels import name_of
from rs_lightning.errors import InputError, suggestion

NumberedRows = Generator[tuple[int, Sequence[Any]], None, None]

_HEADER_WITHIN = 50
_BLOCK = 1 << 22
# The csv module's own limit of 128 KiB refuses long documents.
csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))


@dataclass(frozen=True)
class Grid:
    """`rows()` starts a new pass over the rows, giving () for one of empty cells. The header is row `header_at`."""

    rows: Callable[[], NumberedRows]
    header: Sequence[Any]
    header_at: int
    length: int | None
    delimiter: str | None = None


def text_grid(path: Path, wanted: Sequence[str]) -> Grid:
    """Read with the delimiter under which the `wanted` columns appear and the rows have the most even length."""
    encoding, length = _encoding_and_length(path)
    samples = {}
    for delimiter in ",\t;|":
        with closing(_text_rows(path, encoding, delimiter, strict=False)) as rows:
            samples[delimiter] = _top(rows)
    if not samples[","]:
        raise InputError(f"{path} is empty. Export the table again.")

    def fit(delimiter: str) -> tuple[int, int]:
        found, _, header = _find_header(samples[delimiter], wanted)
        lengths = Counter(len(row) for _, row in samples[delimiter])
        return found, lengths[len(header)] if len(header) > 1 else 0

    delimiter = max(samples, key=fit)
    rows_of = partial(_text_rows, path, encoding, delimiter)
    if delimiter == "\t" and not _reads_through(rows_of()):
        # Most programs quote nothing between tabs, so there a stray quotation mark is only text.
        rows_of = partial(rows_of, quoted=False)
    with closing(rows_of()) as rows:
        _, header_at, header = _find_header(_top(rows), wanted)
    return Grid(rows_of, header, header_at, length - header_at, delimiter)


def sheet_grid(path: Path, wanted: Sequence[str], sheet: str | None) -> Grid:
    """Read the named sheet, or else the one visible sheet that has the `wanted` columns."""
    with _workbook(path) as book:
        if sheet is not None and sheet not in book.sheetnames:
            raise InputError(
                f"{path} has no sheet {sheet!r}, only {book.sheetnames}.{suggestion(sheet, book.sheetnames)}"
            )
        pages = [book[sheet]] if sheet is not None else [p for p in book.worksheets if p.sheet_state == "visible"]
        lengths = {page.title: page.max_row for page in pages}
        samples = {page.title: _top(_page_rows(page)) for page in pages}
    headers = {title: _find_header(sample, wanted) for title, sample in samples.items() if sample}
    if not headers:
        raise InputError(f"{path} is empty. Export the table again.")
    most = max(found for found, _, _ in headers.values())
    titles = [title for title, (found, _, _) in headers.items() if found == most]
    if most and len(titles) > 1:
        raise InputError(
            f"{path} has the table's columns in several sheets: {titles}. "
            "Choose one with data.sheet=NAME in training, or --sheet NAME in prediction."
        )
    title = max(titles, key=lambda title: len(samples[title]))
    _, header_at, header = headers[title]
    return Grid(partial(_sheet_rows, path, title), header, header_at, lengths[title] and lengths[title] - header_at)


def _top(rows: NumberedRows) -> list[tuple[int, Sequence[Any]]]:
    return list(islice((numbered for numbered in rows if numbered[1]), _HEADER_WITHIN))


def _find_header(sample: list[tuple[int, Sequence[Any]]], wanted: Sequence[str]) -> tuple[int, int, Sequence[Any]]:
    """How many wanted names the header has, its number and its cells. Titles above it are mostly empty rows."""
    if not sample:
        return 0, 0, []
    keys = {name_of(name).casefold() for name in wanted}
    names = [[name for cell in row if (name := name_of(cell).casefold())] for _, row in sample]
    widest = max(map(len, names))
    best = max(range(len(sample)), key=lambda i: (len(keys.intersection(names[i])), 2 * len(names[i]) > widest))
    return len(keys.intersection(names[best])), *sample[best]


def _encoding_and_length(path: Path) -> tuple[str, int]:
    """The first encoding that decodes the whole file, and its number of lines."""
    with path.open("rb") as file:
        marked = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    for encoding in ("utf-16",) if marked else ("utf-8-sig", "cp1252"):
        with suppress(UnicodeError), path.open(encoding=encoding) as text:
            if text.read(64).count("\0") > 4:
                break
            text.seek(0)
            length = sum(block.count("\n") for block in iter(partial(text.read, _BLOCK), ""))
            if encoding == "cp1252":
                warnings.warn(f"{path} is not UTF-8, so it is read as Windows-1252.", stacklevel=2)
            return encoding, length
    raise InputError(f"{path} is not a table in a known format. Save it as CSV in UTF-8, as xlsx or as Parquet.")


def _text_rows(path: Path, encoding: str, delimiter: str, *, strict: bool = True, quoted: bool = True) -> NumberedRows:
    quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    with path.open(encoding=encoding, newline="") as file:
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=strict, quoting=quoting)  # type: ignore[arg-type]
        line = 1
        try:
            for row in reader:
                if row:
                    yield line, row if "".join(row).strip() else ()
                line = reader.line_num + 1
        except csv.Error as error:
            if strict:
                raise InputError(
                    f"{path}, line {line}: a quotation mark is out of place or never closed ({error}). "
                    'Put the whole cell in quotes, and write each " inside it as "".'
                ) from None


def _reads_through(rows: Iterable[object]) -> bool:
    try:
        return all(rows)
    except InputError:
        return False


@contextmanager
def _workbook(path: Path) -> Generator[Any, None, None]:
    import openpyxl

    with path.open("rb") as file:
        try:
            with warnings.catch_warnings(action="ignore"):  # About styles and extensions that hold no data.
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            yield book
        except (zipfile.BadZipFile, KeyError, ParseError, OSError) as error:
            raise InputError(
                f"{path} is damaged or is not an xlsx workbook ({error}). Save it as xlsx again."
            ) from error


def _page_rows(page: Any) -> NumberedRows:
    page.reset_dimensions()  # Some programs store a wrong size, which would cut the table short.
    for number, row in enumerate(page.iter_rows(values_only=True), start=1):
        yield number, row if any(cell is not None and str(cell).strip() for cell in row) else ()


def _sheet_rows(path: Path, title: str) -> NumberedRows:
    with _workbook(path) as book:
        yield from _page_rows(book[title])
