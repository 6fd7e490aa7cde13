"""Splits that no unit (a customer, a patient) crosses, or that follow each other in time."""

import warnings
from collections.abc import Collection, Mapping

import numpy as np

from rs_lightning.data.dealing import deal_units
from rs_lightning.data.source import LEFT_OUT, TEST, TRAIN, VAL, Source
from rs_lightning.errors import InputError

_NAMES = {TRAIN: "training", VAL: "validation", TEST: "test"}
TOO_FEW_TO_SHARE = 2  # rows of a class, which then stay in training


def by_units(source: Source, parts: np.ndarray, wanted: Mapping[int, float], stream: np.random.Generator) -> np.ndarray:
    """`parts`, with whole units moved out of training to make up the `wanted` share of each held-out split."""
    assert source.units is not None
    parts = parts.copy()
    pool = np.flatnonzero(parts == TRAIN)
    need_units(source.units[pool], len(wanted) + 1)
    if not source.independent:  # a run of the first two releases counts as that, and keeps its splits
        labels, units = source.labels[pool], source.units[pool]
        pool = pool[np.isin(units, units[np.bincount(labels)[labels] > TOO_FEW_TO_SHARE])]
    if len(pool):
        parts[pool] = _dealt(source, pool, wanted, stream)
    return parts


def apart_from_supplied(source: Source, codes: np.ndarray, shared: str, among: Collection[int]) -> np.ndarray:
    """Each row's part. Rows `among` these parts are LEFT_OUT if a later part, which the user gave, has their code."""
    parts = np.where(source.labels >= 0, source.parts, LEFT_OUT)
    for part in (TEST, VAL):
        rows = np.isin(parts, list(among)) & (parts < part) & np.isin(codes, codes[parts == part])
        leave_out(source, parts, rows, f"whose {shared} is also in your {_NAMES[part]} set")
    return parts


def need_units(units: np.ndarray, count: int) -> None:
    if (found := len(np.unique(units))) < count:
        raise InputError(
            f"These splits need {count} different values of data.split_by or data.group, and have {found}. Use a finer "
            "column, or ask for fewer: data.val_fraction=0, or fewer data.folds."
        )


def by_time(source: Source, parts: np.ndarray, wanted: Mapping[int, float]) -> np.ndarray:
    """`parts`, with the latest training rows moved to make up the `wanted` share of each held-out split."""
    assert source.times is not None
    times, parts, wanted = source.times, parts.copy(), dict(wanted)
    if (parts == VAL).any() and wanted.pop(TEST, None):
        parts[(parts == TRAIN) & (times > times[parts == VAL].max())] = TEST
        if not (parts == TEST).any():
            raise InputError(
                "With data.split_time the test set follows the validation set, and no row is later than yours. "
                "Supply a test set too, or give this set as the test set."
            )
    for part in (TEST, VAL):
        if (parts == part).any():
            late = (parts >= TRAIN) & (parts < part) & (times >= times[parts == part].min())
            leave_out(source, parts, late, f"whose data.split_time is not before your {_NAMES[part]} set begins")
    pool, order = parts == TRAIN, sorted(wanted)
    periods = _periods(times[pool], [1 - sum(wanted.values()), *(wanted[part] for part in order)])
    parts[pool] = np.array([TRAIN, *order])[periods]
    return parts


def forward_fold(source: Source, parts: np.ndarray, folds: int, fold: int, val_fraction: float) -> np.ndarray:
    """Time is cut into one more block than there are folds. A fold tests its block, and learns from those before."""
    assert source.times is not None
    pool, parts = parts == TRAIN, parts.copy()
    blocks = _periods(source.times[pool], [1 / (folds + 1)] * (folds + 1), first=2 if val_fraction else 1)
    parts[pool] = np.select([blocks <= fold, blocks == fold + 1], [TRAIN, TEST], LEFT_OUT)
    return by_time(source, parts, {VAL: val_fraction} if val_fraction else {})


def one_period_each(source: Source, parts: np.ndarray, stream: np.random.Generator) -> np.ndarray:
    """`parts`, in which a unit that spans several splits keeps its rows in only one. Supplied rows always win."""
    assert source.units is not None
    units, parts = np.unique(source.units, return_inverse=True)[1], parts.copy()
    rows = stream.permutation(np.flatnonzero(parts != LEFT_OUT))
    shares = np.bincount(parts[rows], minlength=3) / len(rows)
    dealt = _dealt(source, rows, {part: shares[part] for part in (TEST, VAL) if shares[part]}, stream)
    # In rising order of claim: the split of any of its rows, the one that it was dealt, and one that the user chose.
    home = np.empty(units.max() + 1, dtype=np.int64)
    for claims in (rows, rows[dealt == parts[rows]], *(rows[source.parts[rows] == part] for part in (VAL, TEST))):
        home[units[claims]] = parts[claims]
    astray = (parts != LEFT_OUT) & (parts != home[units])
    leave_out(source, parts, astray, "whose data.split_by or data.group value, or a copy, is in another period")
    return parts


def _dealt(source: Source, rows: np.ndarray, wanted: Mapping[int, float], stream: np.random.Generator) -> np.ndarray:
    assert source.units is not None
    shares = [1 - sum(wanted.values()), *wanted.values()]
    return np.array([TRAIN, *wanted])[deal_units(source.labels[rows], source.units[rows], shares, stream)]


def _periods(times: np.ndarray, shares: list[float], first: int = 1) -> np.ndarray:
    """Each row's period. They are as near their `shares` as equal times allow, and the first has `first` or more."""
    _, ranks, counts = np.unique(times, return_inverse=True, return_counts=True)
    if len(counts) < (needed := len(shares) + first - 1):
        raise InputError(
            f"These splits need {needed} different times, and have {len(counts)}. Use a finer time, or in rs-train ask "
            "for fewer with data.split_time: data.val_fraction=0, or fewer data.folds."
        )
    reached, starts = counts.cumsum() / len(times), [first - 1]
    for index, share in enumerate(np.cumsum(shares)[:-1], 1):
        nearest = int(np.abs(reached - share).argmin()) + 1
        starts.append(min(max(nearest, starts[-1] + 1), len(counts) - len(shares) + index))
    return np.searchsorted(starts[1:], ranks, side="right")


def leave_out(source: Source, parts: np.ndarray, rows: np.ndarray, reason: str) -> None:
    if not rows.any():
        return
    lost, held = (np.bincount(parts[chosen], minlength=3) for chosen in (rows, parts != LEFT_OUT))
    counted = " and ".join(f"{lost[part]:,} of {held[part]:,} {name}" for part, name in _NAMES.items() if lost[part])
    parts[rows] = LEFT_OUT
    if lost[TRAIN] and len(np.unique(source.labels[parts == TRAIN])) < 2:
        raise InputError(
            f"There are {counted} rows {reason}, which leaves too little to train on. Let the run draw the splits "
            "from one file, or hold out other rows."
        )
    warnings.warn(f"Left out {counted} rows {reason}, since they would flatter the scores.", stacklevel=2)
