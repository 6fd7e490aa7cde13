"""Dates as people write them and as programs store them."""

import re
from collections.abc import Callable, Sequence
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from rs_lightning.data.tables.cells import MISSING
from rs_lightning.errors import InputError

_DAY_AND_MONTH = re.compile(r"(?:[^\W\d]+,? )?(\d\d?)[-/. ] ?(\d\d?)[-/. ] ?(\d{4}|\d\d)(?![-/.\d]),?(.*)")
_MONTH_AND_YEAR = re.compile(r"(\d\d?)[-/.]((?:19|20)\d\d)")
_WHOLE_DATE = re.compile(r".*\d{4}.*|\d\d?[ -][a-z]+[ -]\d\d\b.*|[a-z]+ \d\d?, \d\d\b.*", re.IGNORECASE)
_ZONE = re.compile(r"(:\d\d(?:\.\d+)?) ?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$")
_NUMBER = re.compile(r"\d+(\.\d+)?")
_SPREADSHEET_EPOCH = -25569  # 30 December 1899, in days from 1970


def proven_day_first(values: Sequence[Any]) -> bool | None:
    """Whether the day comes before the month, if a number over 12 shows it."""
    matches = (_DAY_AND_MONTH.fullmatch(value.strip()) for value in values if isinstance(value, str))
    fields = np.array([[int(field) for field in match.groups()[:3]] for match in matches if match]).reshape(-1, 3)
    first, second, last = fields.T
    if first.max(initial=0) > 12 and last.max() <= 31 and len(set(last)) > len(set(first)):
        return None  # More years than days: 24-03-15 may have the year first.
    proofs = np.flatnonzero((first > 12) | (second > 12))
    return bool(first[proofs[0]] > 12) if len(proofs) else None


def parse_dates(
    values: Sequence[Any], day_first: bool | None, complaint: Callable[[int], str], *, local: bool
) -> np.ndarray:
    """Seconds from 1970, NaN where missing. `local` goes by the clock as written, whatever its time zone."""
    texts = []
    for index, value in enumerate(values):
        try:
            text = _with_year_first(value, day_first)
        except InputError as error:
            raise InputError(f"{complaint(index)} {error}") from None
        texts.append(_ZONE.sub(r"\1", text) if local else text)
    written = pd.Series(texts, dtype=object)
    seconds = _seconds(written.mask(written.isin(["now", "today"])), "ISO8601")
    # Only dates in words go to the lenient parser, which would swap a day and a month that do not fit.
    worded = [i for i in np.flatnonzero(np.isnan(seconds)) if _is_worded(texts[i])]
    seconds[worded] = _seconds(written[worded], "mixed")
    if (unread := np.isnan(seconds) & (written != "").to_numpy()).any():
        order = {None: "", True: " with the day first", False: " with the month first"}[day_first]
        raise InputError(f"{complaint(int(unread.argmax()))} is not a date{order}. Write it as 2024-12-31.")
    return seconds


def is_month_and_year(value: Any) -> bool:
    """03.2024, which also reads as a number."""
    return isinstance(value, str) and bool(_MONTH_AND_YEAR.fullmatch(value.strip()))


def _with_year_first(value: Any, day_first: bool | None) -> str:
    text = "" if pd.isna(value) is True else str(value).strip()
    if isinstance(value, date):
        return text
    if text.casefold() in MISSING:
        return ""
    if match := _MONTH_AND_YEAR.fullmatch(text):
        return f"{match[2]}-{match[1]:0>2}"
    if _NUMBER.fullmatch(text):
        return _from_number(float(text))
    if not (match := _DAY_AND_MONTH.fullmatch(text)):
        return text
    first, second, year = int(match[1]), int(match[2]), int(match[3])
    if day_first is None and first != second:
        raise InputError(
            "could have the day or the month first. Write it as 2024-12-31, or train with data.day_first=true or false."
        )
    year += 0 if year > 99 else 1900 if year > 68 else 2000  # as POSIX reads two digits
    day, month = (first, second) if day_first else (second, first)
    return f"{year}-{month:02}-{day:02}{match[4]}"


def _from_number(number: float) -> str:
    """By its size: a year, a spreadsheet's count of days, 202412, 20241231, or Unix time in seconds or less."""
    if number < 3000 or 1e7 <= number < 3e7:
        return f"{number:.0f}"
    if number < 1e5:
        return str(np.datetime64(round((number + _SPREADSHEET_EPOCH) * 86400), "s"))
    if number < 1e8:
        return f"{number // 100:.0f}-{number % 100:02.0f}"
    while 1e11 <= number < 1e20:
        number /= 1000
    return str(np.datetime64(int(number), "s")) if number < 1e11 else str(number)


def _is_worded(text: str) -> bool:
    return bool(_WHOLE_DATE.fullmatch(text) and re.search(r"[a-z]{3}|q[1-4]|[ap]m$| \d:", text, re.IGNORECASE))


def _seconds(texts: pd.Series, form: str) -> np.ndarray:
    moments = pd.to_datetime(texts, format=form, utc=True, errors="coerce").dt.tz_localize(None)
    return (moments.to_numpy("datetime64[us]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
