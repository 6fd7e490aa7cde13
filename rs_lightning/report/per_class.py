"""Each class's scores, averaged over seeds and ordered from the commonest class to the rarest."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rs_lightning.intervals import rate_interval
from rs_lightning.report.naming import describe, head_label
from rs_lightning.report.replicates import interval, over_replicates, pooled_counts
from rs_lightning.report.sweep import Setting, Sweep
from rs_lightning.terminal import printable

MAX_CLASSES = 30  # beyond this, classes are summed up in bands, and listed behind a click
BANDS = 10
MAX_CELLS = 30_000  # in the lists of recall, for one prior: it keeps the page to a few megabytes
_COUNTED_OVER = {"recall": "support", "precision": "predicted"}


class Cell(NamedTuple):
    """In percent, and NaN where undefined."""

    mean: float
    half: float  # of the interval over seeds and folds
    low: float  # bounds that hold that interval and the one for the number of rows
    high: float


@dataclass
class ClassRow:
    name: str
    train_count: str
    cells: list[Cell]  # one for each head


@dataclass
class ClassTable:
    title: str
    heads: list[str]
    class_count: int
    bands: list[ClassRow]  # empty for few classes
    classes: list[ClassRow]  # all of them, or the rarest


def class_tables(sweep: Sweep, prior: str, metric: str) -> list[ClassTable]:
    """A table for each block of settings that differ in the head alone. There is none if no run has the metric."""
    if all(np.isnan(run.per_class[prior, metric]).all() for run in sweep.runs):
        return []
    listed = max(MAX_CLASSES, MAX_CELLS // len(sweep.settings) if metric == "recall" else 0)
    return [_table(sweep, block, prior, metric, listed) for block in sweep.blocks()]


def classes_by_size(settings: list[Setting]) -> tuple[list[str], np.ndarray]:
    """The names from the commonest to the rarest, and their mean training counts."""
    runs = [run for setting in settings for run in setting.runs.values()]
    names = list(dict.fromkeys(name for run in runs for name in run.classes))
    counts = interval(np.array([run.aligned(run.train_counts, names) for run in runs]))[1]
    order = np.argsort(-counts, kind="stable")
    return [names[index] for index in order], counts[order]


def _table(sweep: Sweep, block: list[Setting], prior: str, metric: str, listed: int) -> ClassTable:
    names, counts = classes_by_size(block)
    columns = [_class_cells(setting, prior, metric, names[-listed:]) for setting in block]
    classes = [
        ClassRow(printable(name), f"{count:,.0f}", list(cells))
        for name, count, *cells in zip(names[-listed:], counts[-listed:], *columns, strict=True)
    ]
    bands = []
    if len(names) > MAX_CLASSES:
        members = np.array_split(np.arange(len(names)), BANDS)
        columns = [_band_cells(setting, prior, metric, names, members) for setting in block]
        for ranks, *cells in zip(members, *columns, strict=True):
            sizes = f"{counts[ranks[0]]:,.0f} to {counts[ranks[-1]]:,.0f}"
            bands.append(ClassRow(f"ranks {ranks[0] + 1:,} to {ranks[-1] + 1:,}", sizes, list(cells)))
    heads = [head_label(setting.named(sweep.head_keys)) for setting in block]
    return ClassTable(describe(block[0].named(sweep.shared_keys)), heads, len(names), bands, classes)


def _class_cells(setting: Setting, prior: str, metric: str, names: list[str]) -> list[Cell]:
    values = {key: run.aligned(run.per_class[prior, metric], names) for key, run in setting.runs.items()}
    _, mean, half = over_replicates(setting, values, len(names))
    rows = _rows(setting, prior, metric, names)
    if setting.folds and np.isfinite(rows).any():
        mean = pooled_counts(setting, prior, "correct", names) / np.where(rows > 0, rows, np.nan)
    return _cells(mean, half, rows)


def _band_cells(setting: Setting, prior: str, metric: str, names: list[str], bands: list[np.ndarray]) -> list[Cell]:
    """A band is averaged within each run first, so that its interval is over seeds too."""
    values = np.array([run.aligned(run.per_class[prior, metric], names) for run in setting.runs.values()])
    means = np.column_stack([interval(values[:, ranks].T)[1] for ranks in bands])
    _, mean, half = over_replicates(setting, dict(zip(setting.runs, means, strict=True)), len(bands))
    rows = _rows(setting, prior, metric, names)
    # An unweighted mean of rates is as sure as one rate over this many rows.
    tested = [rows[ranks][rows[ranks] > 0] for ranks in bands]
    return _cells(mean, half, np.array([len(own) ** 2 / (1 / own).sum() if len(own) else 0 for own in tested]))


def _rows(setting: Setting, prior: str, metric: str, names: list[str]) -> np.ndarray:
    """How many rows each class's rate is counted over. NaN for a score that is no such rate."""
    if metric not in _COUNTED_OVER:
        return np.full(len(names), np.nan)
    return pooled_counts(setting, prior, _COUNTED_OVER[metric], names)


def _cells(mean: np.ndarray, half: np.ndarray, rows: np.ndarray) -> list[Cell]:
    low, high = rate_interval(mean * rows, rows)
    spread = np.nan_to_num(half)
    low, high = np.minimum(low, mean - spread).clip(0, 1), np.maximum(high, mean + spread).clip(0, 1)
    return [Cell(*values) for values in (np.column_stack([mean, half, low, high]) * 100).tolist()]
