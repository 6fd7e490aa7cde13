"""The `table` and `text` sources: a label column, and other columns or a column of text."""

import warnings
from collections.abc import Callable, Collection, Iterable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from rs_lightning.data.encoders.columns import MOST_CATEGORIES
from rs_lightning.data.encoders.table import TableEncoder
from rs_lightning.data.encoders.text import Texts
from rs_lightning.data.labels import encode_labels
from rs_lightning.data.source import TRAIN, Source
from rs_lightning.data.tables.frames import as_rows
from rs_lightning.data.tables.identifiers import find_identifiers
from rs_lightning.data.tables.labelled import Files, read_labelled
from rs_lightning.data.tables.rows import Rows, find_column
from rs_lightning.data.tables.split_columns import read_times
from rs_lightning.errors import InputError

Names = Iterable[Any] | str | int | None


def read_table(
    path: str,
    label: str,
    *,
    ignore: Names = (),
    numeric: Names = (),
    categorical: Names = (),
    dates: Names = (),
    compress_tails: bool = True,
    max_categories: int = MOST_CATEGORIES,
    batches: str = "shuffled",
    **shared: Any,
) -> Source:
    """Every column is an input but the label, those that decide the splits and those to `ignore`.

    `shared` holds the settings of `read_labelled`.
    """
    source = read_labelled(path, label, ignore=as_list(ignore), batches=batches, **shared)
    rows = source.raw.tables[0]
    kinds = _kinds(rows, numeric=numeric, categorical=categorical, dates=dates)
    splitting = [shared.get(key) for key in ("split", "split_by", "split_time", *["group"] * (batches != "group"))]
    unused = _found(rows, [name for name in splitting if name is not None and not isinstance(name, bool)])
    unused = unused - _found(rows, dates) | _found(rows, [label, *as_list(ignore)])
    kinds = dict.fromkeys(_found(rows, shared.get("group")), "categorical") | kinds
    fitter = _fitter(rows, kinds, unused, compress_tails, max_categories, shared.get("day_first"))
    declared = _found(rows, categorical) | _found(rows, numeric)
    identifiers = {name: codes for name, codes in source.identifiers.items() if name not in declared}
    return replace(source, fit_encoder=fitter(()), fit_without=fitter, identifiers=identifiers)


def frame_source(
    frame: Any,
    labels: Any,
    *,
    ignore: Names = (),
    numeric: Names = (),
    categorical: Names = (),
    dates: Names = (),
    time: str | None = None,
    day_first: bool | None = None,
    compress_tails: bool = True,
    max_categories: int = MOST_CATEGORIES,
) -> Source:
    """A data frame of any library, or a 2-d array, whose columns are then named 1, 2 and so on."""
    rows = as_rows(frame)
    classes, codes = encode_labels(np.asarray(labels), "y", similar="keep", trust=True)
    if len(codes) != len(rows):
        raise InputError(f"The input has {len(rows):,} rows and {len(codes):,} labels. Give one label per row.")
    kinds = _kinds(rows, numeric=numeric, categorical=categorical, dates=dates)
    rows.layout.ignored = sorted(_found(rows, ignore))
    unused = _found(rows, time) - _found(rows, dates) | _found(rows, ignore)
    fitter = _fitter(rows, kinds, unused, compress_tails, max_categories, day_first)

    def without(identifiers: Collection[str]) -> Callable[[Rows], TableEncoder]:
        for name in set(identifiers) - unused:  # a run prints this, and the estimator prints nothing
            warnings.warn(
                f"{name!r} looks like an identifier and nearly fixes the label, so it is no input, and its rows are "
                "held out together. Confirm that with ignore, or keep the column with categorical.",
                stacklevel=2,
            )
        return fitter(identifiers)

    source = Source(classes, codes, np.full(len(codes), TRAIN), Files([rows]), fitter(()), fit_without=without)
    times = None if time is None else read_times([rows], time, day_first)
    return replace(source, times=times, identifiers=find_identifiers([rows], {*kinds, *_found(rows, time)}))


def read_text(path: str, label: str, *, text: str = "text", batches: str = "shuffled", **shared: Any) -> Source:
    """The backbone brings the tokenizer, so this source has no encoder of its own."""
    source = read_labelled(path, label, [str(text)], batches=batches, **shared)
    rows, texts = source.raw.tables[0], source.raw.texts(text)
    if not any(cell.strip() for cell in texts):
        raise InputError(f"{path}: the column {text!r} is empty. Name the column of texts with data.text.")
    source.raw = Texts(rows.find(text), texts, asdict(rows.layout))
    return source


def _fitter(
    rows: Rows,
    kinds: dict[str, str],
    unused: Collection[str],
    compress: bool,
    max_categories: int,
    day_first: bool | None,
) -> Callable[[Collection[str]], Callable[[Rows], TableEncoder]]:
    def without(more: Collection[str]) -> Callable[[Rows], TableEncoder]:
        names = (name for name in rows.layout.names if name not in unused and name not in more)
        columns = {rows.find(name): kinds.get(name) for name in names}
        return partial(
            TableEncoder.fit, kinds=columns, compress=compress, max_categories=max_categories, day_first=day_first
        )

    return without


def _kinds(rows: Rows, **settings: Names) -> dict[str, str]:
    kinds: dict[str, str] = {}
    for kind, names in settings.items():
        for name in sorted(_found(rows, names)):
            if kinds.setdefault(name, kind) != kind:
                raise InputError(
                    f"{name!r} is in both {rows.prefix}{kinds[name]} and {rows.prefix}{kind}. Take it out of one."
                )
    return kinds


def _found(rows: Rows, names: Names) -> set[str]:
    return {find_column(name, rows.layout.names, rows.origin) for name in as_list(names)}


def as_list(names: Names) -> list[Any]:
    if isinstance(names, Iterable) and not isinstance(names, str):
        return list(names)
    return [] if names is None else [names]
