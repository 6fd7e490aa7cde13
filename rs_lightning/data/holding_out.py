"""Which of a source's rows train, validate and test."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rs_lightning.config.settings import SplitPlan
from rs_lightning.data.boundaries import (
    TOO_FEW_TO_SHARE,
    by_time,
    by_units,
    forward_fold,
    leave_out,
    need_units,
    one_period_each,
)
from rs_lightning.data.dealing import deal_folds
from rs_lightning.data.source import LEFT_OUT, TEST, TRAIN, VAL, Source
from rs_lightning.data.units import with_named_units
from rs_lightning.errors import InputError, suggestion

_MOST_CLASSES = 100_000
_MOST_HELD_OUT = 0.95  # of the rows that are new to an earlier model


def prepared(source: Source, plan: SplitPlan) -> Source:
    """The source as it is to be split: with the plan's classes, and the units that the user named."""
    if plan.keep_classes is not None:
        source = _keep(source, [str(name) for name in plan.keep_classes])
    _check(source, plan)
    return with_named_units(source, None if plan.batches == "group" else source.groups)


def hold_out(source: Source, plan: SplitPlan, seed: int, learned: np.ndarray | None = None) -> np.ndarray:
    """Each row's split. One that the user supplied is not drawn, and rows that are `learned` already only train."""
    parts = np.where(source.labels >= 0, source.parts, LEFT_OUT)
    fractions = {TEST: plan.test_fraction, VAL: plan.val_share}
    wanted = {part: share for part, share in fractions.items() if share > 0 and not (source.parts == part).any()}
    stream = np.random.default_rng(seed).spawn(4)[3]
    if learned is None:
        return _divided(source, plan, parts, wanted, stream)
    leave_out(source, parts, learned & (parts > TRAIN), "that the earlier model learned")
    known, new = (parts == TRAIN) & learned, (parts == TRAIN) & ~learned
    if wanted and new.any():
        scale = min(1 + known.sum() / new.sum(), _MOST_HELD_OUT / sum(wanted.values()))
        wanted = {part: share * scale for part, share in wanted.items()}
        parts = np.where(known, TRAIN, _divided(source, plan, np.where(known, LEFT_OUT, parts), wanted, stream))
    if not (parts == TEST).any():
        raise InputError(
            "The earlier model has learned the rows that could test this one. Add new rows, or give them as "
            "data.test_path."
        )
    return parts


def before_the_test(source: Source, parts: np.ndarray) -> np.ndarray:
    """Under a split by time, which rows are earlier than the test and not of its units."""
    assert source.times is not None
    tested = parts == TEST
    earlier = (source.parts != LEFT_OUT) & (source.times < (source.times[tested].min() if tested.any() else np.inf))
    return earlier if source.units is None else earlier & ~np.isin(source.units, source.units[tested])


def _check(source: Source, plan: SplitPlan) -> None:
    if len(source.classes) > _MOST_CLASSES:
        raise InputError(
            f"The data has {len(source.classes):,} classes, and the limit is {_MOST_CLASSES:,}. Check the labels, or "
            "merge rare classes."
        )
    if plan.folds and ((source.parts == TEST).any() or (source.times is not None and (source.parts == VAL).any())):
        raise InputError(
            "With data.folds each fold is the test set in turn, and this data brings its own held-out rows. Give all "
            "the rows as one set, or leave data.folds out."
        )


def _keep(source: Source, names: list[str]) -> Source:
    wanted, known = set(names), set(source.classes)
    for name in names:
        if name not in known:
            raise InputError(f"data.keep_classes names {name!r}, which is no class.{suggestion(name, source.classes)}")
    kept = [name for name in source.classes if name in wanted]
    if len(kept) < 2:
        raise InputError(f"data.keep_classes must name two classes or more, got {names}.")
    is_kept = np.array([name in wanted for name in source.classes])
    codes = np.where(is_kept, is_kept.cumsum() - 1, -1)
    return replace(source, classes=kept, labels=codes[source.labels])


def _divided(
    source: Source, plan: SplitPlan, parts: np.ndarray, wanted: Mapping[int, float], stream: np.random.Generator
) -> np.ndarray:
    if source.times is not None:
        if plan.folds:
            parts = forward_fold(source, parts, plan.folds, plan.fold or 0, plan.val_share)
        else:
            parts = by_time(source, parts, wanted)
        return parts if source.units is None else one_period_each(source, parts, stream)
    if plan.folds:
        pool = np.flatnonzero(parts == TRAIN)
        if (units := None if source.units is None else source.units[pool]) is not None:
            need_units(units, plan.folds)
        folds = deal_folds(source.labels[pool], units, plan.folds, int(stream.integers(2**32)))
        parts[pool[folds == plan.fold]] = TEST
        wanted = {VAL: wanted[VAL] / (1 - 1 / plan.folds)} if VAL in wanted else {}
    return (_by_rows if source.units is None else by_units)(source, parts, wanted, stream)


def _by_rows(source: Source, parts: np.ndarray, wanted: Mapping[int, float], stream: np.random.Generator) -> np.ndarray:
    """Stratify by hand: scikit-learn refuses a class of one, and can leave a small class out of a split."""
    parts = parts.copy()
    for members in source.by_class(parts == TRAIN):
        if len(members) <= TOO_FEW_TO_SHARE:
            continue
        rest = stream.permutation(members)
        for part, fraction in wanted.items():
            count = min(max(1, round(fraction * len(members))), len(rest) - 1)
            parts[rest[:count]], rest = part, rest[count:]
    return parts
