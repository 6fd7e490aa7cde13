"""Drawing the training, validation and test splits with the wanted class mixes, and encoding them."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch

from rs_lightning.config.settings import SplitPlan
from rs_lightning.data.boundaries import TOO_FEW_TO_SHARE
from rs_lightning.data.encoders.base import Encoder
from rs_lightning.data.profiles import most_that_fit, relative_sizes, summing_to
from rs_lightning.data.source import TEST, TRAIN, VAL, Data, Source, Split
from rs_lightning.data.units import joined
from rs_lightning.errors import InputError

_MOST_REPEATS, _ALWAYS_ALLOWED = 100, 10**6  # a size may ask for so many times a split's examples, or this many


def draw(source: Source, parts: np.ndarray, plan: SplitPlan, imbalance: float | None, seed: int) -> Data:
    """Each split has a random stream of its own, so the test set is the same for every training mix."""
    pools = [source.by_class(parts == part) for part in (TRAIN, VAL, TEST)]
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
    streams = np.random.default_rng(seed).spawn(3)
    chosen = [_drawn(pools[part], counts[part], streams[part]) for part in (TRAIN, VAL, TEST)]
    if counts[VAL].any() and counts[TEST].any() and not (source.units is None and source.times is None):
        _warn_of_unvalidated(source.classes, counts)
    return encoded(source, chosen, plan)


def encoded(source: Source, chosen: Sequence[np.ndarray], plan: SplitPlan) -> Data:
    """`chosen` holds each split's rows. The encoder is fitted on the training rows of the first file."""
    chosen = [np.sort(rows) for rows in chosen]
    if source.groups is not None and plan.batches == "shuffled":  # so that a batch can be a run of whole groups
        chosen = [rows[np.argsort(source.groups[rows], kind="stable")] for rows in chosen]
    encoder = source.fit_encoder(source.take(source.by_file(chosen[TRAIN])[0]))
    train, val, test = (_split(source, encoder, rows) for rows in chosen)
    return Data(source.classes, train, val, test, encoder)


def _split(source: Source, encoder: Encoder, rows: np.ndarray) -> Split:
    pieces = [encoder.encode(source.take(own)) for own in source.by_file(rows)] or [torch.empty(0)]
    inputs = pieces[0]
    if len(pieces) > 1:  # of tables, whose files may differ in their columns' types
        places = np.argsort(np.concatenate(source.by_file(rows)))[rows.argsort().argsort()]
        inputs = torch.cat([torch.as_tensor(piece) for piece in pieces])[places]
    labels, weights = source.labels[rows], None
    if source.weights is not None:
        sums = np.bincount(labels, source.weights[rows])
        weights = torch.from_numpy(source.weights[rows] * np.bincount(labels)[labels] / sums[labels]).float()
    units = source.units if source.alike is None else joined(source.alike, source.units)
    groups, units = (None if codes is None else codes[rows] for codes in (source.groups, units))
    positions = rows if source.positions is None else source.positions[rows]
    return Split(inputs, torch.from_numpy(labels), groups, units, positions, rows=rows, weights=weights)


def _warn_of_unvalidated(classes: list[str], counts: list[np.ndarray]) -> None:
    """A run itself names the classes that training or the test lacks."""
    if (missing := np.flatnonzero((counts[VAL] == 0) & (counts[TRAIN] > TOO_FEW_TO_SHARE))).size:
        listed = ", ".join(repr(classes[k]) for k in missing[:8]) + ", ..." * (len(missing) > 8)
        warnings.warn(
            f"The validation split has no example of {len(missing):,} class(es), so the checkpoint and the "
            f"calibration are chosen without them: {listed}. A larger data.val_fraction may reach them.",
            stacklevel=2,
        )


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


def _drawn(pool: list[np.ndarray], counts: np.ndarray, stream: np.random.Generator) -> np.ndarray:
    """A class repeats examples only when a given size asks for more than it has."""
    drawn = [np.resize(stream.permutation(members), count) for members, count in zip(pool, counts, strict=True)]
    return np.concatenate(drawn)
