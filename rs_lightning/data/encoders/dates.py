"""A date as several inputs, each of them a column of numbers or categories."""

from dataclasses import asdict, replace

import numpy as np

from rs_lightning.data.encoders.categories import UNSEEN
from rs_lightning.data.encoders.columns import Column, Describer, Unusable
from rs_lightning.data.tables.dates import BY_SIZE, DateReading, proven_day_first, proven_unit
from rs_lightning.data.tables.rows import Rows
from rs_lightning.errors import InputError

COUNTED_PARTS = ("year", "day", "hour")
NAMED_PARTS = {
    "month": ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"],
    "weekday": ["mon", "tue", "wed", "thu", "fri", "sat", "sun"],
}
_DAY, _YEAR = 86_400, 31_556_952  # in seconds
_FEW_DATES = 20
_LEAST_MARGIN = 19  # in years, to either side of training's


def describe_date(describer: Describer, name: str, day_first: bool | None) -> list[Column]:
    """An entry for each part of the date that varies in training."""
    reading = DateReading.of(describer.rows.distinct(name)[1], day_first)
    parts = _parts(describer.rows.dates(name, reading))
    if len(years := parts["year"][~np.isnan(parts["year"])]):
        first, last = int(years.min()), int(years.max())
        margin = max((99 - (last - first)) // 2, _LEAST_MARGIN)
        reading = replace(reading, years=[first - margin, last + margin])
    columns: list[Column] = []
    for part, values in parts.items():
        present = values[~np.isnan(values)]
        if len(np.unique(present)) < 2:
            continue
        if part in NAMED_PARTS:
            column = {"name": name, "categories": [NAMED_PARTS[part][int(code)] for code in np.unique(present)]}
        else:
            column = describer.numeric(name, values)
        columns.append(column | {"part": part, "reading": asdict(reading), "first_year": first})
    if not columns:
        raise Unusable("has a single date, or none")
    return columns


def new_date_parts(rows: Rows, column: Column) -> dict[str, np.ndarray]:
    """Under training's reading. Only what training's dates could not show is taken from these."""
    name, trained = column["name"], DateReading(**column["reading"])
    cells = rows.distinct(name)[1]
    unit, day_first = proven_unit(cells), proven_day_first(cells) if trained.day_first is None else trained.day_first
    parts = _parts(rows.dates(name, replace(trained, day_first=day_first, unit=trained.unit or unit)))
    # A few small numbers may be dates near 1970, if training had any as early.
    early = len(cells) < _FEW_DATES and column["first_year"] <= 1970
    if unit and trained.unit not in (None, BY_SIZE, unit) and not early:
        raise InputError(
            f"{rows.complaint(name, int(np.isfinite(parts['year']).argmax()))} does not look like {trained.unit} "
            "from 1970, as in training. Store the dates in that unit, or write them as 2024-12-31."
        )
    return parts


def _parts(seconds: np.ndarray) -> dict[str, np.ndarray]:
    """NaN where the date is missing. Months and weekdays count from 0."""
    days = (np.nan_to_num(seconds) // _DAY).astype(np.int64).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    parts = {
        "year": 1970 + seconds / _YEAR,
        "month": months.astype(np.int64) % 12,
        "day": (days - months).astype(np.int64) + 1,
        "weekday": (days.astype(np.int64) + 3) % 7,  # 1970 began on a Thursday
        "hour": seconds % _DAY / 3600,
    }
    return {part: np.where(np.isnan(seconds), np.nan, found) for part, found in parts.items()}


def part_values(column: Column, parts: dict[str, np.ndarray]) -> np.ndarray:
    """A number, or an index among the column's categories."""
    values = parts[column["part"]]
    if "categories" not in column:
        return values
    known = column["categories"]
    codes = [known.index(name) if name in known else UNSEEN for name in NAMED_PARTS[column["part"]]]
    return np.array([*codes, UNSEEN])[np.nan_to_num(values, nan=-1).astype(int)]
