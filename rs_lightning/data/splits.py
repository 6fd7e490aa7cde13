"""From a source to training, validation and test splits with the wanted class mixes."""

import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from rs_lightning.config.settings import SplitPlan
from rs_lightning.data.boundaries import by_time, by_units, forward_fold, need_units, one_period_each
from rs_lightning.data.dealing import deal_folds
from rs_lightning.data.groups import units_of
from rs_lightning.data.leaks import warn_of_copies, warn_of_units
from rs_lightning.data.profiles import most_that_fit, relative_sizes, summing_to
from rs_lightning.data.source import LEFT_OUT, TEST, TRAIN, VAL, Data, Source, Split
from rs_lightning.errors import InputError, suggestion

_TOO_FEW_TO_SHARE = 2
_MOST_CLASSES = 100_000
_MOST_REPEATS, _ALWAYS_ALLOWED = 100, 10**6  # a size may ask for so many times a split's examples, or this many


def split_source(source: Source, plan: SplitPlan, imbalance: float | None, seed: int) -> Data:
    """Each split has a random stream of its own, so the test set is the same for every training mix."""
    if plan.keep_classes is not None:
        source = _keep(source, [str(name) for name in plan.keep_classes])
    _check(source, plan)
    groups = None if plan.batches == "group" else source.groups  # those that must stay whole
    if groups is not None:
        source = replace(source, units=units_of(groups, source.units))
    streams = np.random.default_rng(seed).spawn(4)
    parts = _hold_out(source, plan, streams[3])
    pools = [_by_class(source, parts == part) for part in (TRAIN, VAL, TEST)]
    available = [np.array([len(members) for members in pool]) for pool in pools]
    if not available[TRAIN].any():
        raise InputError("No example is left for training. Supply more data, or hold less of it out.")
    sizes = {"train_size": plan.train_size, "val_size": plan.val_size, "test_size": plan.test_size}
    for (name, size), found in zip(sizes.items(), available, strict=True):
        if (size or 0) > (most := max(_MOST_REPEATS * found.sum(), _ALWAYS_ALLOWED)):
            raise InputError(
                f"data.{name}={size} would repeat {found.sum():,} examples. The limit is {most:,}: lower it."
            )

    mix = relative_sizes(plan.profile, imbalance, available[TRAIN])
    test_mix = relative_sizes(plan.test_profile, plan.test_imbalance, available[TEST])
    counts = [
        _training_counts(mix, available[TRAIN], plan.train_size, imbalance, source.classes),
        _held_out_counts(mix, available[VAL], plan.val_size),
        _held_out_counts(test_mix, available[TEST], plan.test_size),
    ]
    chosen = [_draw(pools[part], counts[part], streams[part]) for part in (TRAIN, VAL, TEST)]

    if groups is not None and plan.batches == "shuffled":  # so that a batch can be a run of whole groups
        chosen = [rows[np.argsort(groups[rows], kind="stable")] for rows in chosen]
    encoder = source.fit_encoder(source.take(chosen[TRAIN]))
    train, val, test = (
        Split(
            encoder.encode(source.take(indices)) if len(indices) else torch.empty(0),
            torch.from_numpy(source.labels[indices]),
            groups=None if source.groups is None else source.groups[indices],
            units=None if source.units is None else source.units[indices],
            times=None if source.times is None else source.times[indices],
            positions=indices if source.positions is None else source.positions[indices],
        )
        for indices in chosen
    )
    data = Data(source.classes, train, val, test, encoder)
    if not len(test):
        return data
    warn_of_copies(data)
    if source.units is None and source.times is None:
        warn_of_units(source, chosen[TRAIN], chosen[TEST])
    elif plan.val_share and plan.val_size != 0:
        _warn_of_unvalidated(source.classes, counts)
    return data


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


def _warn_of_unvalidated(classes: list[str], counts: list[np.ndarray]) -> None:
    """A run itself names the classes that training or the test lacks."""
    if (missing := np.flatnonzero((counts[VAL] == 0) & (counts[TRAIN] > 0))).size:
        listed = ", ".join(repr(classes[k]) for k in missing[:8]) + ", ..." * (len(missing) > 8)
        warnings.warn(
            f"The validation split has no example of {len(missing):,} class(es), so the checkpoint and the "
            f"calibration are chosen without them: {listed}. A larger data.val_fraction may reach them.",
            stacklevel=2,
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


def _by_class(source: Source, selected: np.ndarray) -> list[np.ndarray]:
    indices = np.flatnonzero(selected)
    labels = source.labels[indices]
    ends = np.bincount(labels, minlength=len(source.classes)).cumsum()
    return np.split(indices[np.argsort(labels, kind="stable")], ends[:-1])


def _hold_out(source: Source, plan: SplitPlan, stream: np.random.Generator) -> np.ndarray:
    """Each row's split. One that the user supplied is not drawn."""
    parts = np.where(source.labels >= 0, source.parts, LEFT_OUT)
    fractions = {TEST: plan.test_fraction, VAL: plan.val_share}
    wanted = {part: share for part, share in fractions.items() if share > 0 and not (source.parts == part).any()}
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
    for members in _by_class(source, parts == TRAIN):
        if len(members) <= _TOO_FEW_TO_SHARE:
            continue
        rest = stream.permutation(members)
        for part, fraction in wanted.items():
            count = min(max(1, round(fraction * len(members))), len(rest) - 1)
            parts[rest[:count]], rest = part, rest[count:]
    return parts


def _training_counts(
    mix: np.ndarray | None, available: np.ndarray, size: int | None, imbalance: float | None, classes: list[str]
) -> np.ndarray:
    if mix is None:
        return _held_out_counts(mix, available, size)
    mix = mix * (available > 0)
    counts = most_that_fit(mix, available) if size is None else summing_to(mix, size)
    if (emptied := np.flatnonzero((counts == 0) & (mix > 0))).size:
        raise InputError(
            f"This mix leaves class {classes[emptied[-1]]!r} without a training example, since the largest class has "
            f"only {counts.max()}. Lower imbalance to {counts.max()} or less, or supply more data."
        )
    if size is not None and imbalance is not None:
        # Scale from the smallest class, whose rounding would otherwise move the ratio.
        counts = np.rint(mix * counts[mix > 0].min() / mix[mix > 0].min()).astype(np.int64)
    return counts


def _held_out_counts(mix: np.ndarray | None, available: np.ndarray, size: int | None) -> np.ndarray:
    """Every class that can be evaluated keeps an example, even where the mix would round it away."""
    if size == 0 or not available.any():
        return np.zeros_like(available)
    if mix is None and size is None:
        return available
    mix = available.astype(float) if mix is None else mix * (available > 0)
    counts = most_that_fit(mix, available) if size is None else summing_to(mix, size)
    return np.maximum(counts, mix > 0)


def _draw(pool: list[np.ndarray], counts: np.ndarray, stream: np.random.Generator) -> np.ndarray:
    """Indices in file order. A class repeats examples only when a given size asks for more than it has."""
    drawn = [np.resize(stream.permutation(members), count) for members, count in zip(pool, counts, strict=True)]
    return np.sort(np.concatenate(drawn))
