"""A table as the first two releases encoded it, which their runs' weights and checkpoints depend on."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

_ALWAYS_KEPT, _FEWEST_ROWS = 100, 3


def fit_as_begun(fit: Callable[[Any], Any], rows: Any) -> Any:
    """They kept fewer categories, and treated the rare ones as they did the rest."""
    encoder = fit(rows)
    if encoder.kind != "table":
        return encoder
    return replace(encoder, columns=[_as_begun(column, rows) for column in encoder.columns])


def _as_begun(column: dict[str, Any], rows: Any) -> dict[str, Any]:
    if "common" not in column:
        return column
    frequent = int((np.bincount(rows.categories(column["name"])[0]) >= _FEWEST_ROWS).sum())
    kept = column["categories"][: max(frequent, _ALWAYS_KEPT)]
    complete = column["complete"] and kept == column["categories"]
    return {key: value for key, value in column.items() if key != "common"} | {"categories": kept, "complete": complete}
