"""From a source to training, validation and test splits with the wanted class mixes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from rs_lightning.data.profiles import Profile, most_that_fit, relative_sizes, summing_to
from rs_lightning.data.source import TEST, TRAIN, VAL, Data, Source, Split
from rs_lightning.errors import InputError, suggestion

_TOO_FEW_TO_SHARE = 2


@dataclass
class SplitPlan:
    """The `data.` settings that all sources share. See docs/config.md."""

    val_fraction: float = 0.1
    test_fraction: float = 0.2
    profile: Profile = "exponential"
    test_profile: Profile = "exponential"
    test_imbalance: float | None = None
    train_size: int | None = None
    val_size: int | None = None
    test_size: int | None = None
    keep_classes: Sequence[str | int] | None = None


def split_source(source: Source, plan: SplitPlan, imbalance: float | None, seed: int) -> Data:
    """Each split has a random stream of its own, so the test set is the same for every training mix."""
    if plan.keep_classes is not None:
        source = _keep(source, [str(name) for name in plan.keep_classes])
    streams = np.random.default_rng(seed).spawn(4)
    parts = _hold_out(source, plan, streams[3])
    pools = [_by_class(source, parts == part) for part in (TRAIN, VAL, TEST)]
    available = [np.array([len(members) for members in pool]) for pool in pools]
    if not available[TEST].any():
        raise InputError("No example is left for testing. Supply more data, or a test set of your own.")

    mix = relative_sizes(plan.profile, imbalance, available[TRAIN])
    test_mix = relative_sizes(plan.test_profile, plan.test_imbalance, available[TEST])
    counts = [
        _training_counts(mix, available[TRAIN], plan.train_size, imbalance, source.classes),
        _held_out_counts(mix, available[VAL], plan.val_size),
        _held_out_counts(test_mix, available[TEST], plan.test_size),
    ]
    chosen = [_draw(pools[part], counts[part], streams[part]) for part in (TRAIN, VAL, TEST)]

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
    return Data(source.classes, train, val, test, encoder)


def _keep(source: Source, names: list[str]) -> Source:
    for name in names:
        if name not in source.classes:
            raise InputError(f"data.keep_classes names {name!r}, which is no class.{suggestion(name, source.classes)}")
    kept = [name for name in source.classes if name in names]
    if len(kept) < 2:
        raise InputError(f"data.keep_classes must name two classes or more, got {names}.")
    codes = np.array([kept.index(name) if name in kept else -1 for name in source.classes])
    return replace(source, classes=kept, labels=codes[source.labels])


def _by_class(source: Source, selected: np.ndarray) -> list[np.ndarray]:
    indices = np.flatnonzero(selected & (source.labels >= 0))
    labels = source.labels[indices]
    ends = np.bincount(labels, minlength=len(source.classes)).cumsum()
    return np.split(indices[np.argsort(labels, kind="stable")], ends[:-1])


def _hold_out(source: Source, plan: SplitPlan, stream: np.random.Generator) -> np.ndarray:
    """Stratify by hand: scikit-learn refuses a class of one, and can leave a small class out of a split."""
    parts = source.parts.copy()
    wanted = [(TEST, plan.test_fraction), (VAL, plan.val_fraction)]
    wanted = [(part, fraction) for part, fraction in wanted if fraction > 0 and not (source.parts == part).any()]
    for members in _by_class(source, source.parts == TRAIN):
        if len(members) <= _TOO_FEW_TO_SHARE:
            continue
        rest = stream.permutation(members)
        for part, fraction in wanted:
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
