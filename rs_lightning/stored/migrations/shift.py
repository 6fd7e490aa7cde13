"""The state of a `LabelShift` or a `PriorTracker`, as any release wrote it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

_BIAS_SD, _TREND_SD = 0.7, 0.5  # of the prior that format 1's calibration was fitted under
_LEAST_ROWS = 10


def current_shift(state: Mapping[str, Any]) -> dict[str, Any]:
    checked = _with_check(state)
    return _with_units(checked) if state["format"] < 3 else checked


def _with_check(state: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 has no held-out scores and no histograms, and such a state lacks them still if it was saved again."""
    check = state["check"] if state["format"] > 1 else None
    return {"held_out": None, **state, "check": _coarse_check(state) if check is None else check}


def _with_units(state: Mapping[str, Any]) -> dict[str, Any]:
    """Up to format 2, every row was a unit of its own."""

    def independent(summary: Mapping[str, Any], axes: int) -> dict[str, Any]:
        return {**summary, "rows_per_unit": np.ones(np.shape(summary["counts"])[:axes]).tolist()}

    check, held_out = state["check"], state["held_out"]
    if check and "outputs" in check:
        check = {name: histograms and independent(histograms, 2) for name, histograms in dict(check).items()}
    if held_out:
        counts = dict(enumerate(held_out["counts"]))
        curves = [[*curve[:4], counts[curve[0]]] for curve in held_out["curves"]]
        held_out = independent(held_out, 1) | {"curves": curves, "gaps": None}
    return independent(state, 1) | {"format": 3, "check": check, "held_out": held_out}


def current_tracker(state: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 has one set of tallies of the latest rows, or none. The `LabelShift` within is migrated on its own."""
    if state["format"] > 1:
        return dict(state)
    recent = state.get("recent", {})
    return {**state, "format": 2, "recent": [recent] if recent else []}


def _coarse_check(state: Mapping[str, Any]) -> dict[str, Any] | None:
    """Each class's summed probabilities on the validation rows, which the calibration's covariance holds if whole."""
    covariance, counts, trained = (np.array(state[key], dtype=float) for key in ("covariance", "counts", "trained"))
    if covariance.ndim != 2 or len(counts) < 2 or counts.sum() < _LEAST_ROWS:
        return None
    frequency = np.log(trained[trained > 0])
    frequency -= frequency.mean()
    trend = frequency / _BIAS_SD**2 / np.sqrt(_TREND_SD**-2 + frequency @ frequency / _BIAS_SD**2)
    # Off its diagonal, the data's information about the biases is minus the confusion.
    information = np.linalg.pinv(covariance)[1:, 1:] + np.outer(trend, trend)
    confused = (-information).clip(min=0)
    np.fill_diagonal(confused, 0)
    return {"confusion": (confused + np.diag((counts - confused.sum(1)).clip(min=0))).tolist()}
