"""A table with a label column, and perhaps held-out files beside it, as a source."""

import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rs_lightning.data.groups import NO_GROUP, GroupIds
from rs_lightning.data.labels import SPREADSHEET_ERRORS, encode_labels, match_labels, name_of
from rs_lightning.data.source import TEST, TRAIN, VAL, Source
from rs_lightning.data.tables.cells import as_objects
from rs_lightning.data.tables.files import Table
from rs_lightning.data.tables.identifiers import find_identifiers
from rs_lightning.data.tables.rows import Rows, match_column
from rs_lightning.data.tables.split_columns import read_groups, read_parts, read_times, read_units
from rs_lightning.errors import InputError

_DECIMAL_COMMA = re.compile(r"^\s*(-?\d+),(\d+)\s*$")


@dataclass
class Files:
    """The rows of several files, numbered end to end. A selection is of one file."""

    tables: list[Rows]

    @property
    def ends(self) -> np.ndarray:
        return np.cumsum([len(rows) for rows in self.tables])

    def __getitem__(self, indices: np.ndarray) -> Rows:
        for rows in self.tables[:-1]:
            if indices[0] < len(rows):
                return rows[indices]
            indices = indices - len(rows)
        return self.tables[-1][indices]

    def texts(self, column: str) -> np.ndarray:
        return as_objects([cell for rows in self.tables for cell in rows.texts(column)])


def read_labelled(
    path: str,
    label: str,
    wanted: Sequence[str] = (),
    *,
    ignore: Sequence[str] = (),
    val_path: str | None = None,
    test_path: str | None = None,
    split: str | None = None,
    split_by: str | None = None,
    split_time: str | bool | None = None,
    day_first: bool | None = None,
    group: str | None = None,
    batches: str = "shuffled",
    similar_labels: str = "refuse",
    trust_labels: bool = False,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    **unknown: Any,
) -> Source:
    """The rows that have a label, as `Files`. The caller supplies `fit_encoder`."""
    if unknown:
        raise InputError(f"data.{min(unknown)} is no setting of this source. Check its spelling, or leave it out.")
    if split is not None and (val_path or test_path):
        raise InputError("Give the splits either by data.split or by data.val_path and data.test_path, not by both.")
    if isinstance(label, list):
        raise InputError(f"data.label names several columns, {label}. Multi-label data is not supported: name one.")
    label, time = str(label), None if isinstance(split_time, bool) else split_time
    splitting = [
        name_of(name) for name in (split, split_by, time, None if batches == "group" else group) if name is not None
    ]
    reading: dict[str, Any] = {"decimal": decimal, "header": header}
    reading |= {key: None if value is None else str(value) for key, value in (("sheet", sheet), ("encoding", encoding))}
    reading["ignore"] = [name for name in ignore if not match_column(name, [*splitting, name_of(group)])]

    tables: dict[int, Rows] = {}
    positions, ignored = [], []
    for part, file in {TRAIN: path, VAL: val_path, TEST: test_path}.items():
        if file is not None:
            trained = tables[TRAIN].remembered(tables[TRAIN].names) if tables else None
            table = Table(Path(str(file)).expanduser(), [label, *wanted], trained=trained, **reading)
            rows = table.read()
            rows = replace(rows, layout=replace(rows.layout, label=rows.find(label)))
            positions.append(_with_a_label(rows, label))
            tables[part] = rows if len(positions[-1]) == len(rows) else rows[positions[-1]]
            ignored.append(_ignored_columns(table, rows)[positions[-1]])
    first, files = tables[TRAIN], list(tables.values())
    parts = np.repeat(list(tables), [len(rows) for rows in files]) if split is None else read_parts(first, split)
    by_part = tables if split is None else {part: first[parts == part] for part in np.unique(parts)}

    def coded(code: Callable[..., Any], rows: Rows, **more: Any) -> Any:
        origin = f"{rows.origin}, column {label!r}"
        return code(_label_cells(rows, label), origin=origin, similar=similar_labels, place=rows.place, **more)

    labels = np.empty(len(parts), dtype=np.int64)
    classes, labels[parts == TRAIN] = coded(encode_labels, by_part[TRAIN], trust=trust_labels)
    for part in by_part.keys() - {TRAIN}:
        labels[parts == part] = coded(match_labels, by_part[part], classes=classes)
    source = Source(classes, labels, parts, Files(files), _no_tokenizer, positions=np.concatenate(positions))
    if group is not None and batches == "group":  # only training batches come from one group
        source.groups = np.pad(read_groups(first, group), (0, len(parts) - len(first)), constant_values=NO_GROUP)
    elif group is not None:
        ids = GroupIds()
        source.groups = np.concatenate([ids(rows.texts(name_of(group))) for rows in files])
    if split_by is not None:
        source.units = read_units(files, split_by)
    if time is not None:
        source.times = read_times(files, time, day_first)
    elif split_time:
        source.times = np.arange(len(parts), dtype=float)
    spent = {first.find(name) for name in (label, *wanted, *splitting)}
    source.identifiers = find_identifiers(files, spent) | find_identifiers(ignored, spent)
    return source


def _ignored_columns(table: Table, rows: Rows) -> Rows:
    """Ignoring a patient's number does not make the visits independent. Cells that cannot be read are of no use."""
    with suppress(InputError):
        if rows.layout.ignored:
            return table.read(rows.layout.ignored)
    return replace(rows, columns={})


def _no_tokenizer(raw: Any) -> Any:
    raise InputError("data=text needs a backbone with a tokenizer. Use backbone=huggingface.")


def _with_a_label(rows: Rows, label: str) -> np.ndarray:
    """Their positions. Totals, units and rows not yet labelled have none."""
    blank = _per_value(rows, label, lambda cell: name_of(cell) in ("", *SPREADSHEET_ERRORS)).astype(bool)
    if blank.all():
        raise InputError(f"{rows.origin}: the column {label!r} is empty. Name the column of classes with data.label.")
    if blank.any():
        first = rows.place(int(blank.argmax()))
        warnings.warn(f"{rows.origin}: left out {blank.sum():,} row(s) with no {label!r}, from {first}.", stacklevel=2)
    return np.flatnonzero(~blank)


def _label_cells(rows: Rows, label: str) -> np.ndarray:
    commas = rows.marks[rows.find(label)] == ","
    return _per_value(rows, label, lambda c: _DECIMAL_COMMA.sub(r"\1.\2", c) if commas and isinstance(c, str) else c)


def _per_value(rows: Rows, label: str, function: Callable[[Any], Any]) -> np.ndarray:
    codes, values = rows.distinct(label)
    return as_objects([function(value) for value in values])[codes]
