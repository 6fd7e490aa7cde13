"""Dates as people write them and as programs store them."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Any, Self

import numpy as np
import pandas as pd

from rs_lightning.data.tables.cells import MISSING
from rs_lightning.errors import InputError

_DAY_AND_MONTH = re.compile(r"(?:[^\W\d]+,? )?(\d\d?)[-/. ] ?(\d\d?)[-/. ] ?(\d{4}|\d\d)(?![-/.\d]),?(.*)")
_MONTH_AND_YEAR = re.compile(r"(\d\d?)[-/.]((?:19|20)\d\d)")
_SHORT_YEAR = re.compile(r"(\d\d?[ -][a-z]+[ -]|[a-z]+ \d\d?, )(\d\d)(?![:\d])(.*)", re.IGNORECASE)
_FAR_YEAR = re.compile(r"(1[0-6]|2[2-9]|[3-9]\d)\d\d-(0\d|1[0-2])-")  # beyond the nanoseconds of pandas 2
_ZONE = re.compile(r"(:\d\d(?:\.\d+)?) ?(?:Z|UTC|GMT|([+-]\d\d):?(\d\d)?)$")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_SPREADSHEET_EPOCH = -25569  # 30 December 1899, in days from 1970
_LEAST_UNIX_TIME, _LAST_SECOND = 1e8, 5e9  # 1973 and 2128
_PER_SECOND = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
BY_SIZE = "each number by its size"
UNITS = (None, BY_SIZE, *_PER_SECOND)


@dataclass(frozen=True)
class DateReading:
    """How a column's dates are read.

    Attributes:
        day_first: None if no date has shown it.
        unit: That of Unix time, or BY_SIZE. None if no cell was a number.
        zones: With one, every instant gets that zone's clock. Otherwise each date keeps its own.
        years: The first and last that two digits may stand for.
    """

    day_first: bool | None = None
    unit: str | None = None
    zones: Sequence[str] = ("UTC",)
    years: Sequence[int] = (1969, 2049)

    @classmethod
    def of(cls, values: Sequence[Any], day_first: bool | None = None) -> Self:
        """What these cells show."""
        unit, zones = proven_unit(values), sorted(set(map(_zone, values)) - {""})
        day_first = proven_day_first(values) if day_first is None else day_first
        return cls(day_first, unit, ["UTC"] if unit in _PER_SECOND else zones)

    def __str__(self) -> str:
        order = {None: "", True: "day first", False: "month first"}[self.day_first]
        zone = f"in {self.zones[0]}" if len(self.zones) == 1 else "each in its own zone" * bool(self.zones)
        return ", ".join(filter(None, [order, self.unit, zone]))


def proven_day_first(values: Sequence[Any]) -> bool | None:
    """Whether the day comes before the month, if a number over 12 shows it."""
    matches = (_DAY_AND_MONTH.fullmatch(value.strip()) for value in values if isinstance(value, str))
    fields = np.array([[int(field) for field in match.groups()[:3]] for match in matches if match]).reshape(-1, 3)
    first, second, last = fields.T
    if first.max(initial=0) > 12 and last.max() <= 31 and len(set(last)) > len(set(first)):
        return None  # More years than days: 24-03-15 may have the year first.
    proofs = np.flatnonzero((first > 12) | (second > 12))
    return bool(first[proofs[0]] > 12) if len(proofs) else None


def proven_unit(values: Sequence[Any]) -> str | None:
    """By the typical number, since milliseconds near 1970 are as small as other years' seconds."""
    texts = (str(value).strip() for value in values if not isinstance(value, date))
    if not (sizes := [abs(float(text)) for text in texts if _NUMBER.fullmatch(text)]):
        return None
    if (size := np.median(sizes)) < _LEAST_UNIX_TIME:
        return BY_SIZE
    return next((unit for unit, count in _PER_SECOND.items() if size < _LAST_SECOND * count), BY_SIZE)


def parse_dates(
    values: Sequence[Any], reading: DateReading, complaint: Callable[[int], str], prefix: str
) -> np.ndarray:
    """Seconds from 1970 on the reading's clock, NaN where missing. `prefix` stands before a setting's name."""
    texts = []
    for index, value in enumerate(values):
        try:
            texts.append(_with_year_first(value, reading, prefix))
        except InputError as error:
            raise InputError(f"{complaint(index)} {error}") from None
    zones = np.array([_zone(text) for text in texts], dtype=object)
    if len(reading.zones) > 1 and "UTC" not in reading.zones and (zones == "UTC").any():
        raise InputError(
            f"{complaint(int((zones == 'UTC').argmax()))} is in UTC, and training went by the local time of several "
            "zones. Write each date with its local offset."
        )
    texts = texts if len(reading.zones) == 1 else [_ZONE.sub(r"\1", text) for text in texts]
    written = pd.Series(texts, dtype=object)
    # Zoned times go last, since pandas 2 reads a time without a zone in the zone of the one before it.
    ordered = written.mask(written.isin(["now", "today"])).iloc[np.argsort(zones != "")]
    moments = pd.to_datetime(ordered, format="ISO8601", utc=True, errors="coerce").sort_index()
    seconds = _seconds(moments.dt.tz_localize(None))
    # Only dates in words go to the lenient parser, which would swap a day and a month that do not fit.
    for index in np.flatnonzero(np.isnan(seconds)).tolist():
        with suppress(ValueError, OverflowError):
            if _is_worded(texts[index]) or _FAR_YEAR.match(texts[index]):
                seconds[index] = pd.Timestamp(texts[index]).timestamp()
    if (unread := np.isnan(seconds) & (written != "").to_numpy()).any():
        order = {None: "", True: " with the day first", False: " with the month first"}[reading.day_first]
        raise InputError(f"{complaint(int(unread.argmax()))} is not a date{order}. Write it as 2024-12-31.")
    if len(reading.zones) == 1 and (zoned := zones != "").any():
        instants = pd.Series((seconds[zoned] * 1e6).round().astype("datetime64[us]")).dt.tz_localize("UTC")
        seconds[zoned] = _seconds(instants.dt.tz_convert(reading.zones[0]).dt.tz_localize(None))
    return seconds


def is_month_and_year(value: Any) -> bool:
    """03.2024, which also reads as a number."""
    return isinstance(value, str) and bool(_MONTH_AND_YEAR.fullmatch(value.strip()))


def _zone(value: Any) -> str:
    """Its name, or else its offset. Empty if it has none."""
    zone = getattr(value, "tzinfo", None)
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return name
    if not (match := _ZONE.search(str(value).strip())):
        return ""
    offset = f"{match[2] or '+00'}:{match[3] or '00'}"
    return "UTC" if offset[1:] == "00:00" else offset


def _with_year_first(value: Any, reading: DateReading, prefix: str) -> str:
    text = "" if pd.isna(value) is True else str(value).strip()
    if isinstance(value, date):
        return text
    if text.casefold() in MISSING:
        return ""
    if match := _MONTH_AND_YEAR.fullmatch(text):
        return f"{match[2]}-{match[1]:0>2}"
    if _NUMBER.fullmatch(text):
        return _from_number(float(text), reading.unit)
    if match := _SHORT_YEAR.fullmatch(text):
        return f"{match[1]}{_whole_year(int(match[2]), *reading.years)}{match[3]}"
    if not (match := _DAY_AND_MONTH.fullmatch(text)):
        return text
    first, second, year = int(match[1]), int(match[2]), int(match[3])
    if reading.day_first is None and first != second:
        raise InputError(
            f"could have the day or the month first. Write it as 2024-12-31, or train with {prefix}day_first set to "
            "true or false."
        )
    day, month = (first, second) if reading.day_first else (second, first)
    return f"{year if year > 99 else _whole_year(year, *reading.years)}-{month:02}-{day:02}{match[4]}"


def _whole_year(digits: int, first: int, last: int) -> int:
    year = first + (digits - first) % 100
    if not year <= last < year + 100:
        raise InputError("leaves its century in doubt. Write the year with four digits.")
    return year


def _from_number(number: float, unit: str | None) -> str:
    """Unix time; or by its size a year, a spreadsheet's count of days, 202412, 20241231, or Unix time."""
    if unit in _PER_SECOND:
        number /= _PER_SECOND[unit]
    elif number < 0:
        return str(number)
    elif number < 3000 or 1e7 <= number < 3e7:
        return f"{number:.0f}"
    elif number < 1e5:
        return str(np.datetime64(round((number + _SPREADSHEET_EPOCH) * 86400), "s"))
    elif number < _LEAST_UNIX_TIME:
        return f"{number // 100:.0f}-{number % 100:02.0f}"
    else:
        while 1e11 <= number < 1e20:
            number /= 1000
    return f"{np.datetime64(math.floor(number), 's')}Z" if abs(number) < 1e12 else str(number)


def _is_worded(text: str) -> bool:
    return bool(re.search(r"\d{4}", text) and re.search(r"[a-z]{3}|q[1-4]|[ap]m$| \d:", text, re.IGNORECASE))


def _seconds(moments: pd.Series) -> np.ndarray:
    return (moments.to_numpy("datetime64[us]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
