"""A date as several inputs, each of them a column of numbers or categories."""

import numpy as np

from rs_lightning.data.encoders.categories import UNSEEN
from rs_lightning.data.encoders.columns import Column, Describer, Unusable
from rs_lightning.data.tables.dates import proven_day_first
from rs_lightning.data.tables.rows import Rows

COUNTED_PARTS = ("year", "day", "hour")
NAMED_PARTS = {
    "month": ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"],
    "weekday": ["mon", "tue", "wed", "thu", "fri", "sat", "sun"],
}
_DAY, _YEAR = 86_400, 31_556_952  # in seconds


def describe_date(describer: Describer, name: str, day_first: bool | None) -> list[Column]:
    """An entry for each part of the date that varies in training."""
    if day_first is None:
        day_first = proven_day_first(describer.rows.distinct(name)[1])
    columns: list[Column] = []
    for part, values in date_parts(describer.rows, name, day_first).items():
        present = values[~np.isnan(values)]
        if len(np.unique(present)) < 2:
            continue
        if part in NAMED_PARTS:
            column = {"name": name, "categories": [NAMED_PARTS[part][int(code)] for code in np.unique(present)]}
        else:
            column = describer.numeric(name, values)
        columns.append(column | {"part": part, "day_first": day_first})
    if not columns:
        raise Unusable("has a single date, or none")
    return columns


def date_parts(rows: Rows, name: str, day_first: bool | None) -> dict[str, np.ndarray]:
    """NaN where the date is missing. Months and weekdays count from 0."""
    seconds = rows.dates(name, day_first, local=True)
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
