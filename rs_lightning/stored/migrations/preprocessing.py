"""A saved model's "preprocessing", from formats 1 and 2.

Each step goes by what is missing, and not by the format's number: a run that continued from a model of format 1 saved
that model's preprocessing as it was, under the number 2.
"""

import math
from typing import Any

State = dict[str, Any]

_FLOAT32_ROUNDING = 2.0**-23
# By Chebyshev's inequality, under 3% of training was this many standard deviations from its mean.
_DEVIATIONS = 6
_QUARTILE = 0.67  # of a normal distribution, in deviations
_MOST_GAPS = 0.9  # of a column that is only known to have had some
# Format 2 took each date's own clock, and two digits for a year as POSIX does.
_EARLIER_DATES = {"unit": "each number by its size", "zones": [], "years": [1969, 2068]}
# Format 1's words for a missing value.
_MISSING = frozenset(
    {"", "-", "--", "–", "—", ".", "?", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "nat", "none", "null", "\\n"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)


def current_preprocessing(kind: str | None, state: State | None) -> State | None:
    """Today's state for an encoder of this kind. One that is today's already comes back equal."""
    if state is None:
        return None
    match kind:
        case "table":
            return state | {"columns": list(map(_column, state["columns"])), "layout": state.get("layout") or {}}
        case "text":
            return state | {"prefix": state.get("prefix", ""), "layout": state.get("layout")}
        case "images":
            # No window: such a model learned from images that were each stretched on their own.
            levels = state.get("levels") or {"whites": {}, "window": None, "all_depths": False}
            return state | {"levels": _levels(levels), "column": state.get("column"), "layout": state.get("layout")}
        case "arrays":
            pairs = zip(state["mean"], state["deviation"], strict=True)
            # A constant feature's deviation was stored, though it is rounding noise.
            return state | {"deviation": [max(d, 1.0) if d <= abs(m) * _FLOAT32_ROUNDING else d for m, d in pairs]}
    return state


def _levels(levels: State) -> State:
    """A range that was given has one white for both kinds, and may have clipped any share of training's pixels."""
    whites = list(levels["whites"].values())
    return {"extent": None if len(whites) == 2 and whites[0] == whites[1] else levels["window"]} | levels


def _column(column: State) -> State:
    """With a date's reading; or with a typical size, and a generous share of gaps and range, to check new rows by."""
    if "median" in column and "size" not in column:
        column = column | {"size": max(abs(column["median"]), column["knee"] or _QUARTILE * column["std"])}
    if "day_first" in column:
        reading = {"day_first": column["day_first"], **_EARLIER_DATES}
        return {key: column[key] for key in column if key != "day_first"} | {"reading": reading, "first_year": 1969}
    if "gaps" in column or "part" in column or "flags" in column:
        return column
    if "categories" in column:
        return column | {"gaps": 0.0 if _MISSING.isdisjoint(column["categories"]) else _MOST_GAPS}
    low, high = (_unscaled(column, deviations) for deviations in (-_DEVIATIONS, _DEVIATIONS))
    return column | {"gaps": _MOST_GAPS if column["flag_missing"] else 0.0, "low": low, "high": high}


def _unscaled(column: State, deviations: float) -> float:
    centred = column["mean"] + deviations * column["std"]
    if column["knee"]:
        centred = math.copysign(column["knee"] * math.expm1(min(abs(centred), 200)), centred)
    return column["median"] + centred
