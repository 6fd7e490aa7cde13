"""Means over a setting's seeds and folds, and how sure they are."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np
from scipy.special import stdtrit

from rs_lightning.report.results import Replicate, Run
from rs_lightning.report.sweep import Setting

Interval = tuple[np.ndarray, np.ndarray, np.ndarray]


def interval(samples: np.ndarray, overlap: float = 0.0) -> Interval:
    """Each column's count, mean and 95% half-width, over the values that are not NaN.

    `overlap` is Nadeau and Bengio's (2003) term for samples that share training rows: test rows over training rows.
    """
    n = np.isfinite(samples).sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(samples, axis=0) / n
        variance = np.nansum((samples - mean) ** 2, axis=0) / (n - 1)
        quantile = stdtrit(np.arange(len(samples) + 1) - 1, 0.975)[n]  # NaN for n < 2
        return n, mean, quantile * np.sqrt(variance * (1 / n + overlap))


def over_replicates(setting: Setting, samples: Mapping[Replicate, np.ndarray], width: int) -> Interval:
    """As `interval`, for a row of `width` values from each run. Seeds on one fold are averaged, and count as one."""
    rows = np.reshape(list(samples.values()), (-1, width))
    if setting.folds is None:
        return interval(rows)
    by_split = defaultdict(list)
    for replicate, row in samples.items():
        by_split[replicate.data_seed, replicate.fold].append(row)
    means = np.reshape([interval(np.array(seeds))[1] for seeds in by_split.values()], (-1, width))
    # Folds in time train on the blocks before their own, which are half of the K + 1 on average.
    overlap = 2 / (setting.folds + 1) if setting.values.get("data.split_time") else 1 / (setting.folds - 1)
    return np.isfinite(rows).sum(axis=0), *interval(means, overlap)[1:]


def repeats(setting: Setting) -> list[list[Run]]:
    """The runs in sets that differ in the fold alone. Within a set no row is tested twice."""
    sets = defaultdict(list)
    for replicate, run in setting.runs.items():
        sets[replicate.seed, replicate.data_seed].append(run)
    return list(sets.values())


def pooled_counts(setting: Setting, prior: str, name: str, classes: list[str]) -> np.ndarray:
    """Each class's `support`, `predicted` or `correct` rows: summed over folds, and averaged over seeds."""
    return _pooled(setting, lambda run: run.per_class[prior, name], classes)


def pooled_effective(setting: Setting, prior: str, name: str, classes: list[str]) -> np.ndarray:
    """How many independent rows the pooled `support` or `predicted` rows are worth."""

    def variance(run: Run) -> np.ndarray:
        """Of a fold's hits, in units of one row's. Unlike the folds' effective rows, these add up."""
        rows, effective = run.per_class[prior, name], run.per_class[prior, f"effective_{name}"]
        return rows * (rows / np.where(effective > 0, effective, 1))

    rows = pooled_counts(setting, prior, name, classes)
    return rows * (rows / np.where(rows > 0, _pooled(setting, variance, classes), 1))


def _pooled(setting: Setting, values: Callable[[Run], np.ndarray], classes: list[str]) -> np.ndarray:
    sums = []
    for runs in repeats(setting):
        n, mean, _ = interval(np.array([run.aligned(values(run), classes) for run in runs]))
        sums.append(n * mean)
    return interval(np.array(sums))[1]
