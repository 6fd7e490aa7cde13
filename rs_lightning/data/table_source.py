"""The `table` and `text` sources: a label column, and other columns or a column of text."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rs_lightning.data.encoders.table import TableEncoder
from rs_lightning.data.encoders.text import Texts
from rs_lightning.data.labels import encode_labels, match_labels, name_of
from rs_lightning.data.source import TEST, TRAIN, VAL, Source
from rs_lightning.data.tables.cells import parse_categories
from rs_lightning.data.tables.dates import parse_dates, proven_day_first
from rs_lightning.data.tables.files import Rows, Table, find_column
from rs_lightning.data.tables.inputs import as_rows
from rs_lightning.errors import InputError

PART_NAMES = {"train": TRAIN, "training": TRAIN, "val": VAL, "valid": VAL, "validation": VAL, "dev": VAL, "test": TEST}
_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!")


@dataclass
class Files:
    """The rows of several files, numbered end to end. A split never draws on more than one."""

    tables: list[Rows]

    def __getitem__(self, indices: np.ndarray) -> Rows:
        for rows in self.tables[:-1]:
            if indices[0] < len(rows):
                return rows[indices]
            indices = indices - len(rows)
        return self.tables[-1][indices]

    def texts(self, column: str) -> np.ndarray:
        return np.array([cell for rows in self.tables for cell in rows.texts(column)], dtype=object)


def read_table(
    path: str,
    label: str,
    *,
    ignore: Any = (),
    numeric: Any = (),
    categorical: Any = (),
    compress_tails: bool = True,
    **shared: Any,
) -> Source:
    """Every column is an input but the label, those that decide the splits and those to `ignore`."""
    source = read_labelled(path, label, **shared)
    rows = source.raw.tables[0]

    def named(names: Any) -> list[str]:
        listed = names if isinstance(names, list | tuple) else [] if names in (None, True, False) else [names]
        return [find_column(name, rows.names, rows.origin) for name in listed]

    if both := set(named(numeric)) & set(named(categorical)):
        raise InputError(f"{min(both)!r} is in both data.numeric and data.categorical. Take it out of one.")
    kinds = dict.fromkeys(named(numeric), "numeric") | dict.fromkeys(named(categorical), "categorical")
    unused = {
        *named([label]),
        *named(ignore),
        *(n for k in ("split", "split_by", "split_time") for n in named(shared.get(k))),
    }
    sites: dict[str, str] = dict.fromkeys(named(shared.get("group")), "categorical")
    columns = {name: (sites | kinds).get(name) for name in rows.names if name not in unused}
    source.fit_encoder = lambda training: TableEncoder.fit(training, columns, compress=compress_tails)
    return source


def frame_source(
    frame: Any, labels: Any, *, numeric: Any = (), categorical: Any = (), compress_tails: bool = True
) -> Source:
    """A data frame of any library, or a 2-d array, whose columns are then named 1, 2 and so on."""
    if hasattr(frame, "to_pandas"):
        frame = frame.to_pandas()
    rows = as_rows(frame, [str(n + 1) for n in range(np.shape(frame)[1])])
    classes, codes = encode_labels(np.asarray(labels), "y", similar="keep")
    kinds = dict.fromkeys(rows.names) | dict.fromkeys(numeric, "numeric") | dict.fromkeys(categorical, "categorical")
    return Source(
        classes,
        codes,
        np.full(len(codes), TRAIN),
        Files([rows]),
        lambda training: TableEncoder.fit(training, kinds, compress=compress_tails),
    )


def read_text(path: str, label: str, *, text: str = "text", **shared: Any) -> Source:
    """The backbone brings the tokenizer, so this source has no encoder of its own."""
    source = read_labelled(path, label, [str(text)], **shared)
    texts = source.raw.texts(text)
    if not any(cell.strip() for cell in texts):
        raise InputError(f"{path}: the column {text!r} is empty. Name the column of texts with data.text.")
    source.raw = Texts(str(source.raw.tables[0].cells(text).name), texts)
    return source


def _no_tokenizer(raw: Any) -> Any:
    raise InputError("data=text needs a backbone with a tokenizer. Use backbone=huggingface.")


def read_labelled(
    path: str,
    label: str,
    wanted: Sequence[str] = (),
    *,
    val_path: str | None = None,
    test_path: str | None = None,
    split: str | None = None,
    split_by: str | None = None,
    split_time: str | bool | None = None,
    day_first: bool | None = None,
    group: str | None = None,
    similar_labels: str = "refuse",
    trust_labels: bool | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
) -> Source:
    """The rows that have a label, as `Files`. The caller supplies `fit_encoder`."""
    paths, similar = {TRAIN: path, VAL: val_path, TEST: test_path}, similar_labels
    if split is not None and (paths[VAL] or paths[TEST]):
        raise InputError("Give the splits either by data.split or by data.val_path and data.test_path, not by both.")
    if isinstance(label, list):
        raise InputError(f"data.label names several columns, {label}. Multi-label data is not supported: name one.")
    label = str(label)
    sheet = None if sheet is None else str(sheet)
    read = {
        part: _labelled(Table(Path(str(path)).expanduser(), [label, *wanted], sheet=sheet, decimal=decimal), label)
        for part, path in paths.items()
        if path is not None
    }
    tables = {part: rows for part, (rows, _) in read.items()}
    first = tables[TRAIN]
    parts = np.repeat(list(tables), [len(rows) for rows in tables.values()]) if split is None else _parts(first, split)
    by_part = tables if split is None else {part: first[parts == part] for part in np.unique(parts)}

    def coded(code: Callable[..., Any], rows: Rows, *classes: list[str]) -> Any:
        origin = f"{rows.origin}, column {label!r}"
        return code(_label_cells(rows, label), *classes, origin, similar=similar, place=rows.place)

    labels = np.empty(len(parts), dtype=np.int64)
    classes, labels[parts == TRAIN] = coded(encode_labels, by_part[TRAIN])
    for part in by_part.keys() - {TRAIN}:
        labels[parts == part] = coded(match_labels, by_part[part], classes)
    groups = None
    if group is not None:  # Only training batches come from one group, so the other files' rows get any.
        groups = np.resize(pd.factorize(parse_categories(first.cells(group)), sort=True)[0], len(parts))
    source = Source(classes, labels, parts, Files(list(tables.values())), _no_tokenizer, groups)
    used = [name for name in (label, split, split_by, split_time) if isinstance(name, str)]
    source.columns = first.frame.drop(columns=[first.cells(name).name for name in used])
    source.positions = np.concatenate([positions for _, positions in read.values()])
    if split_by is not None:
        names = np.concatenate([parse_categories(rows.cells(split_by)) for rows in tables.values()])
        source.units = pd.factorize(names)[0]
    if split_time is True:
        source.times = np.arange(len(labels), dtype=float)
    elif split_time not in (None, False):
        source.times = np.concatenate([_times(rows, str(split_time), day_first) for rows in tables.values()])
    return source


def _times(rows: Rows, name: str, day_first: bool | None) -> np.ndarray:
    numbers, unread = rows.try_numbers(name)
    cells = rows.cells(name).tolist()
    order = proven_day_first(cells) if day_first is None else day_first
    return parse_dates(cells, order, lambda i: rows.complaint(name, i), local=False) if unread.any() else numbers


def _labelled(table: Table, label: str) -> tuple[Rows, np.ndarray]:
    """The rows that have a label. Totals, units and rows not yet labelled have none."""
    rows = table.read()
    cells = rows.cells(label)
    try:
        codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    except TypeError:
        return rows, np.arange(len(rows))  # Lists, which `encode_labels` declines by name.
    blank = np.array([name_of(cell) in ("", *_SPREADSHEET_ERRORS) for cell in distinct])[codes]
    if blank.all():
        raise InputError(f"{rows.origin}: the column {label!r} is empty. Name the column of classes with data.label.")
    if blank.any():
        first = rows.place(int(blank.argmax()))
        warnings.warn(f"{rows.origin}: left out {blank.sum():,} row(s) with no {label!r}, from {first}.", stacklevel=2)
    return rows[~blank], np.flatnonzero(~blank)


def _label_cells(rows: Rows, label: str) -> np.ndarray:
    cells = rows.cells(label)
    if rows.marks[cells.name] == "," and not pd.api.types.is_numeric_dtype(cells.dtype):
        cells = cells.astype(object).replace(r"^\s*(-?\d+),(\d+)\s*$", r"\1.\2", regex=True)
    return cells.to_numpy()


def _parts(rows: Rows, split: str) -> np.ndarray:
    names = parse_categories(rows.cells(split))
    parts = np.array([PART_NAMES.get(name, -1) for name in names])
    if (parts < 0).any():
        raise InputError(f"{rows.complaint(split, int(parts.argmin()))} is no split. Write train, val or test.")
    if not (parts == TRAIN).any():
        raise InputError(f"{rows.origin}: no row has 'train' in the column {split!r}. Mark the training rows.")
    return parts
