"""A table as the first two releases encoded it, which their runs' weights and checkpoints depend on."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

_ALWAYS_KEPT, _FEWEST_ROWS = 100, 3
_TAKEN_FOR_DATES = ("duration", "time32", "time64")  # Arrow's types


def read_as_begun(arguments: dict[str, Any]) -> dict[str, Any]:
    """A reader's. `data.group` only drew batches, so its column was an input, and held-out files needed none."""
    ours = str(arguments.get("_target_")).startswith("rs_lightning.data.")
    return arguments | {"batches": "group"} if ours and "batches" in arguments else arguments


def source_as_begun(source: Any, batches: str) -> Any:
    """They looked for no units, and kept no group whole."""
    groups = source.groups if batches == "group" else None
    return replace(source, fit_encoder=partial(_fit_as_begun, source.fit_encoder), groups=groups, independent=True)


def _fit_as_begun(fit: Callable[..., Any], rows: Any) -> Any:
    """A table's `fit` is a partial of `TableEncoder.fit`. Any other is as it was."""
    settings = getattr(fit, "keywords", {})
    if "kinds" not in settings:
        return fit(rows)
    kinds = {
        name: kind or ("words" if _had_words(name, rows) else None)
        for name, kind in settings["kinds"].items()
        if kind or not _stored_as(name, rows, _TAKEN_FOR_DATES)
    }
    encoder = fit(rows, kinds=kinds, max_categories=len(rows))
    columns = (_as_begun(column, rows, settings["max_categories"]) for column in encoder.columns)
    return replace(encoder, columns=[column for column in columns if column])


def _stored_as(name: str, rows: Any, types: tuple[str, ...]) -> bool:
    return str(getattr(rows.stored(name), "type", "")).startswith(types)


def _had_words(name: str, rows: Any) -> bool:
    """One cell that was no number made a column categorical. A duration, which has a colon, was none."""
    if _stored_as(name, rows, ("dictionary",)) or rows.try_numbers(name)[1].any():
        return True
    return any(":" in str(cell) for cell in rows.distinct(name)[1])


def _as_begun(column: dict[str, Any], rows: Any, most: int) -> dict[str, Any] | None:
    """They ignored case in every column, kept fewer categories, and treated the rare ones as they did the rest."""
    if "complete" not in column:
        return column
    codes, names = rows.categories(column["name"])
    counts = dict(zip(names, np.bincount(codes).tolist(), strict=True))
    commonest = sorted(names, key=lambda name: (-counts[name], name))
    kept = [name for rank, name in enumerate(commonest[:most]) if rank < _ALWAYS_KEPT or counts[name] >= _FEWEST_ROWS]
    earlier = {"name": column["name"], "categories": kept, "complete": kept == commonest, "gaps": column["gaps"]}
    return earlier if len(names) > 1 else None
