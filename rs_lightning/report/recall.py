"""Each class's recall, averaged over seeds and ordered from the commonest class to the rarest."""

import math
from dataclasses import dataclass

import numpy as np

from rs_lightning.report.naming import describe, head_label
from rs_lightning.report.results import Run
from rs_lightning.report.summary import interval
from rs_lightning.report.sweep import Setting, Sweep
from rs_lightning.terminal import printable

MAX_CLASSES = 30  # beyond this, classes are summed up in bands, and listed behind a click
BANDS = 10
MAX_CELLS = 30_000  # in those lists, for one prior: it keeps the page to a few megabytes


@dataclass
class RecallRow:
    name: str
    train_count: str
    cells: list[tuple[float, float]]  # each head's mean and half-width, in percent


@dataclass
class RecallTable:
    title: str
    heads: list[str]
    class_count: int
    bands: list[RecallRow]  # empty for few classes
    classes: list[RecallRow]  # all of them, or the rarest


def recall_tables(sweep: Sweep, prior: str) -> list[RecallTable]:
    """A table for each block of settings that differ in the head alone."""
    listed = max(MAX_CLASSES, MAX_CELLS // len(sweep.settings))
    return [_table(sweep, block, prior, listed) for block in sweep.blocks()]


def _table(sweep: Sweep, block: list[Setting], prior: str, listed: int) -> RecallTable:
    runs = [run for setting in block for run in setting.runs.values()]
    names = list(dict.fromkeys(name for run in runs for name in run.classes))
    counts = interval(np.array([_aligned(run, run.train_counts, names) for run in runs]))[1]
    ranking = np.argsort(-counts, kind="stable")
    recalls = [np.array([_aligned(run, run.recall[prior], names) for run in s.runs.values()]) for s in block]

    rarest = ranking[-listed:]
    columns = [_cells(recall[:, rarest]) for recall in recalls]
    classes = [
        RecallRow(printable(names[k]), f"{counts[k]:,.0f}", list(cells))
        for k, *cells in zip(rarest, *columns, strict=True)
    ]
    bands = []
    if len(names) > MAX_CLASSES:
        for ranks in np.array_split(np.arange(len(names)), BANDS):
            members = ranking[ranks]
            # A band is averaged within each run first, so that its interval is over seeds too.
            cells = [_cells(interval(recall[:, members].T)[1][:, None])[0] for recall in recalls]
            sizes = f"{counts[members[0]]:,.0f} to {counts[members[-1]]:,.0f}"
            bands.append(RecallRow(f"ranks {ranks[0] + 1:,} to {ranks[-1] + 1:,}", sizes, cells))
    heads = [head_label(setting.named(sweep.head_keys)) for setting in block]
    return RecallTable(describe(block[0].named(sweep.shared_keys)), heads, len(names), bands, classes)


def _aligned(run: Run, values: np.ndarray, names: list[str]) -> np.ndarray:
    """A run's per-class values in the order of `names`: another seed's split may hold other classes."""
    if run.classes == names:
        return values
    by_name = dict(zip(run.classes, values, strict=True))
    return np.array([by_name.get(name, math.nan) for name in names])


def _cells(recall: np.ndarray) -> list[tuple[float, float]]:
    _, mean, half = interval(recall * 100)
    return list(zip(mean.tolist(), half.tolist(), strict=True))
