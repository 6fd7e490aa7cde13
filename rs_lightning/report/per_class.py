"""Each class's scores, averaged over seeds and ordered from the commonest class to the rarest."""

import math
from typing import NamedTuple

import numpy as np

from rs_lightning.display.terminal import printable
from rs_lightning.numerics.intervals import rate_interval
from rs_lightning.report.naming import describe, head_label
from rs_lightning.report.replicates import interval, over_replicates, pooled_counts, pooled_effective
from rs_lightning.report.sweep import Setting, Sweep
from rs_lightning.report.table import Cell, Column, Table

MAX_CLASSES = 30  # beyond this, classes are summed up in bands, and listed behind a click
BANDS = 10
MAX_CELLS = 30_000  # in the lists of recall, for one prior: it keeps the page to a few megabytes
_COUNTED_OVER = {"recall": "support", "precision": "predicted"}


class ClassBlock(NamedTuple):
    """Settings that differ in the head alone, with a column each."""

    title: str
    bands: Table | None  # for many classes
    classes: Table  # all of them, or the rarest


def class_tables(sweep: Sweep, prior: str, metric: str) -> list[ClassBlock]:
    """Empty if no run has the metric."""
    if all(np.isnan(run.per_class[prior, metric]).all() for run in sweep.runs):
        return []
    listed = max(MAX_CLASSES, MAX_CELLS // len(sweep.settings) if metric == "recall" else 0)
    return [_block(sweep, block, prior, metric, listed) for block in sweep.blocks()]


def classes_by_size(settings: list[Setting]) -> tuple[list[str], np.ndarray]:
    """The names from the commonest to the rarest, and their mean training counts."""
    runs = [run for setting in settings for run in setting.runs.values()]
    names = list(dict.fromkeys(name for run in runs for name in run.classes))
    counts = interval(np.array([run.aligned(run.train_counts, names) for run in runs]))[1]
    order = np.argsort(-counts, kind="stable")
    return [names[index] for index in order], counts[order]


def _block(sweep: Sweep, block: list[Setting], prior: str, metric: str, listed: int) -> ClassBlock:
    names, counts = classes_by_size(block)
    heads = [head_label(setting.named(sweep.head_keys)) for setting in block]
    numbers = [Column(name, "number") for name in ("training samples", *heads)]
    scores = [_class_cells(setting, prior, metric, names[-listed:]) for setting in block]
    rows = [
        [Cell(printable(name)), Cell(f"{count:,.0f}"), *cells]
        for name, count, *cells in zip(names[-listed:], counts[-listed:], *scores, strict=True)
    ]
    extent = "All" if len(rows) == len(names) else f"The rarest {len(rows)} of"
    classes = Table(f"{extent} {len(names)} classes", [Column("class"), *numbers], {"": rows})
    bands = None
    if len(names) > MAX_CLASSES:
        members = np.array_split(np.arange(len(names)), BANDS)
        scores = [_band_cells(setting, prior, metric, names, members) for setting in block]
        rows = [
            [
                Cell(f"ranks {ranks[0] + 1:,} to {ranks[-1] + 1:,}"),
                Cell(f"{counts[ranks[0]]:,.0f} to {counts[ranks[-1]]:,.0f}"),
                *cells,
            ]
            for ranks, *cells in zip(members, *scores, strict=True)
        ]
        bands = Table("", [Column("classes by size"), *numbers], {"": rows})
    return ClassBlock(describe(block[0].named(sweep.shared_keys)), bands, classes)


def _class_cells(setting: Setting, prior: str, metric: str, names: list[str]) -> list[Cell]:
    values = {key: run.aligned(run.per_class[prior, metric], names) for key, run in setting.runs.items()}
    _, mean, half = over_replicates(setting, values, len(names))
    effective = _effective(setting, prior, metric, names)
    if setting.folds and np.isfinite(effective).any():
        rows = pooled_counts(setting, prior, _COUNTED_OVER[metric], names)
        mean = pooled_counts(setting, prior, "correct", names) / np.where(rows > 0, rows, np.nan)
    return _cells(mean, half, effective)


def _band_cells(setting: Setting, prior: str, metric: str, names: list[str], bands: list[np.ndarray]) -> list[Cell]:
    """A band is averaged within each run first, so that its interval is over seeds too."""
    values = np.array([run.aligned(run.per_class[prior, metric], names) for run in setting.runs.values()])
    means = np.column_stack([interval(values[:, ranks].T)[1] for ranks in bands])
    _, mean, half = over_replicates(setting, dict(zip(setting.runs, means, strict=True)), len(bands))
    rows = _effective(setting, prior, metric, names)
    # An unweighted mean of rates is as sure as one rate over this many rows.
    tested = [rows[ranks][rows[ranks] > 0] for ranks in bands]
    return _cells(mean, half, np.array([len(own) ** 2 / (1 / own).sum() if len(own) else 0 for own in tested]))


def _effective(setting: Setting, prior: str, metric: str, names: list[str]) -> np.ndarray:
    """How many independent rows each class's rate is counted over. NaN for a score that is no such rate."""
    if metric not in _COUNTED_OVER:
        return np.full(len(names), np.nan)
    return pooled_effective(setting, prior, _COUNTED_OVER[metric], names)


def _cells(mean: np.ndarray, half: np.ndarray, rows: np.ndarray) -> list[Cell]:
    """`half` is of the interval over seeds and folds. The bounds hold that one and the one for independent `rows`."""
    low, high = rate_interval(mean * rows, rows)
    spread = np.nan_to_num(half)
    low, high = np.minimum(low, mean - spread).clip(0, 1), np.maximum(high, mean + spread).clip(0, 1)
    return [_cell(*values) for values in (np.column_stack([mean, half, low, high]) * 100).tolist()]


def _cell(mean: float, half: float, low: float, high: float) -> Cell:
    if math.isnan(mean):
        return Cell("\N{EN DASH}")
    aside = ""
    if not math.isnan(low):
        aside = f"({low:.1f}\N{EN DASH}{high:.1f})"
    elif not math.isnan(half):
        aside = f"± {half:.1f}"
    return Cell(f"{mean:.1f}", aside, shade=round(mean))
