"""The summary laid out for reading: what the terminal and the page both show."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import pandas as pd

from rs_lightning.report.naming import METRICS, count, describe, head_label, is_unset, scale, show
from rs_lightning.report.summary import COLUMNS, Baseline, summarize
from rs_lightning.report.sweep import Sweep
from rs_lightning.terminal import printable

PRIOR_NOTES = {
    "uniform": "Every head decides as if the classes were equally common. For softmax this is post-hoc adjustment.",
    "trained": "Every head decides under the class mix that it met in training.",
}
_JUDGED = ("better", "within noise", "worse")


@dataclass
class Difference:
    text: str
    verdict: str


@dataclass
class Row:
    head: list[str]  # a cell for each of the head's keys
    family: str  # the head and its options, but for C
    n: int
    score: str
    differences: list[Difference]  # one for each baseline


@dataclass
class Board:
    """One metric under one prior."""

    title: str
    head_columns: list[str]
    baselines: list[str]
    blocks: dict[str, list[Row]]  # by the settings that the rows share

    @property
    def rows(self) -> list[Row]:
        return [row for rows in self.blocks.values() for row in rows]

    def tallies(self) -> list[str]:
        """How often each head got each verdict, over C and the shared settings."""
        lines = []
        for i, baseline in enumerate(self.baselines):
            tallies: dict[str, Counter[str]] = defaultdict(Counter)
            for row in self.rows:
                verdict = row.differences[i].verdict
                if verdict in _JUDGED and row.family not in self.baselines[:i]:
                    tallies[row.family][verdict] += 1
            for family, tally in tallies.items():
                counted = ", ".join(f"{tally[verdict]} {verdict}" for verdict in _JUDGED if tally[verdict])
                lines.append(f"{family} vs {baseline}: {counted if tally.total() > 1 else next(iter(tally))}")
        return lines


class Report:
    """A sweep's summary against its baseline and, for heads beyond the two plain ones, against empirical too."""

    def __init__(self, sweep: Sweep, baseline: Baseline) -> None:
        self.sweep = sweep
        self.table = summarize(sweep, baseline)
        self._tables = {baseline.label: self.table}
        # Beating softmax says little, since a fixed prior often does that too.
        if "empirical" in sweep.heads and baseline.values["head"] == "softmax" and len(sweep.heads) > 2:
            self._tables["empirical"] = summarize(sweep, Baseline({"head": "empirical"}))

    @property
    def metrics(self) -> list[str]:
        return list(self.table["metric"].unique())

    def overview(self) -> str:
        sweep = self.sweep
        parts = [f"{count(sweep.run_count, 'run')} in {count(len(sweep.settings), 'setting')}."]
        swept = [key for key in sweep.keys if key != "head" or len(sweep.heads) > 1]
        if swept:
            parts.append(f"Swept: {printable(', '.join(swept))}.")
        if sweep.duplicates:
            parts.append(f"{count(len(sweep.duplicates), 'duplicate')} left out.")
        return " ".join(parts)

    def notes(self) -> list[str]:
        verdicts = {verdict for table in self._tables.values() for verdict in table["verdict"].unique()}
        notes = ["Mean ± half the 95% interval over n seeds. One run has no interval."]
        if verdicts & set(_JUDGED):
            notes.append(
                "Differences are paired by seed, under the same prior, and are within noise when their interval "
                "includes zero. Between equal heads, about 1 comparison in 20 still comes out better or worse."
            )
        if "no baseline" in verdicts:
            notes.append("No baseline: no run of the baseline head has the same other settings.")
        if "several baselines" in verdicts or (verdicts == {"baseline"} and len(self.sweep.head_keys) > 1):
            notes.append("To compare with one variant of a head, name it, as in --baseline 'responsible C=4'.")
        return notes

    def board(self, metric: str, prior: str) -> Board:
        sweep = self.sweep
        chosen = (self.table["metric"] == metric) & (self.table["prior"] == prior)
        records = {label: _records(table[chosen]) for label, table in self._tables.items()}
        scores = next(iter(records.values()))
        baselines = [label for label, rows in records.items() if any(row["verdict"] != "baseline" for row in rows)]
        blocks = defaultdict(list)
        for i, (setting, score) in enumerate(zip(sweep.settings, scores, strict=True)):
            head = ["" if is_unset(value) else show(value) for value in setting.pick(sweep.head_keys)]
            differences = [_difference(records[label][i], metric) for label in baselines]
            family = head_label(setting.named([key for key in sweep.head_keys if key != "C"]))
            row = Row(head, family, score["n"], plus_minus(score["mean"], score["high"], metric), differences)
            blocks[describe(setting.named(sweep.shared_keys))].append(row)
        columns = [printable(key.removeprefix("head.")) for key in sweep.head_keys]
        return Board(f"{METRICS[metric]}, {prior} prior", columns, baselines, dict(blocks))


def plus_minus(mean: float, high: float, metric: str, sign: str = "") -> str:
    if math.isnan(mean):
        return "undefined"
    factor, digits = scale(metric), 3 if metric == "nll" else 2
    text = f"{mean * factor:{sign}z.{digits}f}"
    return text if math.isnan(high) else f"{text} ± {(high - mean) * factor:.{digits}f}"


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return table[COLUMNS].to_dict("records")


def _difference(row: dict[str, Any], metric: str) -> Difference:
    if not row["pairs"]:
        return Difference("", row["verdict"])
    text = plus_minus(row["difference"], row["difference_high"], metric, sign="+")
    return Difference(text if row["pairs"] == row["n"] else f"{text} (n={row['pairs']})", row["verdict"])
