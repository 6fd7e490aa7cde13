"""Means, intervals and paired differences: the table behind every form of the report."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rs_lightning.display.terminal import printable
from rs_lightning.errors import InputError, suggestion
from rs_lightning.report.naming import belongs_to_head, describe, head_label
from rs_lightning.report.replicates import over_replicates
from rs_lightning.report.results import SCORES
from rs_lightning.report.scan import parse_overrides
from rs_lightning.report.sweep import Setting, Sweep, read_sweep
from rs_lightning.stored.files import spreadsheet_text, write_text
from rs_lightning.vocabulary import LOWER_IS_BETTER

COLUMNS = [
    *("prior", "metric", "n", "mean", "low", "high"),
    *("baseline", "pairs", "difference", "difference_low", "difference_high", "verdict"),
]
_ROUNDING = 1e-6  # scores that are equal but for float rounding must not get a verdict from it


def summarize_sweep(sweep_dir: str | os.PathLike[str], *, baseline: str | None = None) -> pd.DataFrame:
    """The table of report.csv: a row for each setting, prior and metric. Nothing is written.

    The swept keys come first, then `n`, `mean` and its 95% Student-t interval `low` to `high`, then the
    `difference` from the baseline over the seeds and folds that both have, with its interval and a `verdict`.
    That is "too few pairs" with fewer than two of those. A warning names the runs that are missing or damaged.

    Args:
        sweep_dir: A directory with runs at any depth.
        baseline: A head, such as "empirical", or one variant of it, such as "responsible C=1".
            The default is softmax, else empirical, else the first head.
    """
    sweep = read_sweep(Path(sweep_dir).expanduser())
    table = summarize(sweep, choose_baseline(sweep, baseline))
    if sweep.problems:
        listing = "".join(f"\n  {problem}" for problem in sweep.problems)
        warnings.warn(f"The summary lacks these runs:{listing}", stacklevel=2)
    return table


@dataclass
class Baseline:
    values: dict[str, Any]  # `head`, and any of its settings that single out one variant

    @property
    def label(self) -> str:
        return head_label(self.values)

    def includes(self, setting: Setting) -> bool:
        return setting.named(list(self.values)) == self.values

    def partners(self, setting: Setting, block: list[Setting]) -> list[Setting]:
        """The baseline's settings that `setting` could be compared with. One that ignores C suits every C."""
        if self.includes(setting):
            return [setting]
        return [other for other in block if self.includes(other) and self._agree(setting.values, other.values)]

    def _agree(self, ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
        # Different heads' options mean different things, even under one name.
        keys = ours.keys() | theirs.keys() if ours["head"] == theirs["head"] else {"C"} & ours.keys() & theirs.keys()
        return all(ours.get(key) == theirs.get(key) for key in keys - self.values.keys())


def choose_baseline(sweep: Sweep, text: str | None) -> Baseline:
    heads = sweep.heads
    if text is None or text in heads:
        return Baseline({"head": heads[0] if text is None else text})
    head, *overrides = text.removeprefix("head=").split() or [""]
    if head not in heads:
        known = printable(", ".join(heads))
        raise InputError(f"No finished run has the head {head!r}.{suggestion(head, heads)} The sweep has: {known}.")
    options = {k if belongs_to_head(k) else f"head.{k}": v for k, v in parse_overrides(overrides).items()}
    baseline = Baseline({"head": head, **options})
    if not any(map(baseline.includes, sweep.settings)):
        variants = (head_label(s.named(sweep.head_keys)) for s in sweep.settings if s.values["head"] == head)
        known = "; ".join(dict.fromkeys(variants))
        raise InputError(f"No finished run has {describe(baseline.values)}. The sweep has: {known}.")
    return baseline


def summarize(sweep: Sweep, baseline: Baseline) -> pd.DataFrame:
    rows = [
        (*setting.pick(sweep.keys), *row)
        for block in sweep.blocks()
        for setting in block
        for row in _rows(setting, baseline.partners(setting, block), baseline.label)
    ]
    keys = [f"config.{key}" if key in COLUMNS else key for key in sweep.keys]
    table = pd.DataFrame(rows, columns=keys + COLUMNS)
    measured = table["metric"].isin(table.loc[table["n"] > 0, "metric"].unique())
    return table[measured & table["prior"].isin(sweep.priors)].reset_index(drop=True)


def _rows(setting: Setting, partners: list[Setting], label: str) -> list[tuple[Any, ...]]:
    n, mean, half = over_replicates(setting, {key: run.scores for key, run in setting.runs.items()}, len(SCORES))
    unpaired = None
    if len(partners) != 1:
        unpaired = "several baselines" if partners else "no baseline"
    elif partners[0] is setting:
        unpaired = "baseline"
    theirs = {} if unpaired else partners[0].runs
    differences = {key: run.scores - theirs[key].scores for key, run in setting.runs.items() if key in theirs}
    pairs, change, margin = over_replicates(setting, differences, len(SCORES))
    return [
        (
            *(prior, metric, n[i], mean[i], mean[i] - half[i], mean[i] + half[i]),
            *(label, pairs[i], change[i], change[i] - margin[i], change[i] + margin[i]),
            unpaired or _verdict(metric, change[i], margin[i]),
        )
        for i, (prior, metric) in enumerate(SCORES)
    ]


def _verdict(metric: str, change: float, margin: float) -> str:
    if np.isnan(margin):
        return "too few pairs"
    if abs(change) <= margin + _ROUNDING:
        return "within noise"
    return "better" if (change < 0) == (metric in LOWER_IS_BETTER) else "worse"


def write_csv(table: pd.DataFrame, path: Path) -> None:
    def safe(value: Any) -> Any:
        return spreadsheet_text(value) if isinstance(value, str) else value

    text = table.map(safe).rename(columns=safe).to_csv(index=False, float_format="%.12g", lineterminator="\n")
    write_text(path, text)
