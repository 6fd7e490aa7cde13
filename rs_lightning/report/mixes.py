"""Each setting under the test mixes that its runs were scored on."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from rs_lightning.report.naming import METRICS, describe, head_label, plus_minus
from rs_lightning.report.replicates import over_replicates
from rs_lightning.report.sweep import Setting, Sweep
from rs_lightning.report.table import Column, Table, cells
from rs_lightning.vocabulary import MIX_PRIORS

Summary = Callable[[Setting, np.ndarray], list[str]]  # from a row of scores per run to a text per column


def mix_table(sweep: Sweep, metric: str | None, summary: Summary | None = None) -> Table | None:
    """Accuracy, unless the user chose a metric: a mean of recalls hardly depends on the mix."""
    metric = metric or "accuracy"
    ratios = sorted({ratio for run in sweep.runs for ratio, _ in run.mixes}, reverse=True)
    summary = summary or partial(_with_intervals, metric=metric)
    blocks: dict[str, list] = {}
    for setting in sweep.settings:
        for prior in MIX_PRIORS if ratios else ():
            runs = setting.runs.values()
            scores = np.array([[run.mixes.get((r, prior), {}).get(metric, math.nan) for r in ratios] for run in runs])
            if counted := np.isfinite(scores).sum(0)[np.isfinite(scores).any(0)].tolist():
                row = [head_label(setting.named(sweep.head_keys)), prior, str(min(counted)), *summary(setting, scores)]
                blocks.setdefault(describe(setting.named(sweep.shared_keys)), []).append(cells(row))
    columns = [Column("head", wraps=True), Column("prior"), Column("n", "number")]
    columns += [Column(f"{ratio:g}", "number") for ratio in ratios]
    note = (
        "A column is the largest test class over the smallest, and a negative one reverses the training order. "
        "The prior estimate is found without labels, and known is the true test mix."
    )
    return Table(f"{METRICS[metric]} by test mix", columns, blocks, note) if blocks else None


def _with_intervals(setting: Setting, scores: np.ndarray, metric: str) -> list[str]:
    _, means, halves = over_replicates(setting, dict(zip(setting.runs, scores, strict=True)), scores.shape[1])
    return [plus_minus(mean, mean + half, metric) for mean, half in zip(means, halves, strict=True)]
