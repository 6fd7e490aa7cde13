"""The summary laid out for reading: what the terminal and the page both show."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rs_lightning.intervals import rate_interval
from rs_lightning.report.naming import METRICS, REPLICATE_KEYS, count, describe, head_label, is_unset, plus_minus, show
from rs_lightning.report.pooling import pool_folds
from rs_lightning.report.ranking import rank_settings
from rs_lightning.report.replicates import pooled_counts
from rs_lightning.report.summary import COLUMNS, Baseline, summarize
from rs_lightning.report.sweep import Sweep
from rs_lightning.terminal import printable

PRIOR_NOTES = {
    "uniform": "Every head decides as if the classes were equally common. For softmax this is post-hoc adjustment.",
    "trained": "Every head decides under the class mix that it met in training.",
}
_JUDGED = ("better", "within noise", "worse")
_FEW_TEST_ROWS = 30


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
                verdicts = f"{counted} (of {tally.total():,} settings)" if tally.total() > 1 else next(iter(tally))
                lines.append(f"{family} vs {baseline}: {verdicts}")
        return lines


class Report:
    """A sweep's summary against its baseline and, for heads beyond the two plain ones, against empirical too."""

    def __init__(self, sweep: Sweep, baseline: Baseline, metric: str | None = None) -> None:
        """`metric` is the one that the user asked for, if any."""
        self.sweep = sweep
        self.metric = metric or "balanced_accuracy"
        self.ranking = rank_settings(sweep, metric)
        self.listings = [listing for listing in (self.ranking, pool_folds(sweep)) if listing]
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
        if sweep.varying_keys:
            parts.append(f"Swept: {printable(', '.join(sweep.varying_keys))}.")
        values = zip(*(run.replicate for run in sweep.runs), strict=True)
        if repeated := [key for key, own in zip(REPLICATE_KEYS, values, strict=True) if len(set(own)) > 1]:
            parts.append(f"A setting's runs differ in {' and '.join(repeated)}.")
        if sweep.duplicates:
            parts.append(f"{count(len(sweep.duplicates), 'duplicate')} left out.")
        return " ".join(parts)

    def notes(self) -> list[str]:
        verdicts = {verdict for table in self._tables.values() for verdict in table["verdict"].unique()}
        notes = ["Mean ± half the 95% interval over n runs. One run has no interval."]
        if any(setting.folds for setting in self.sweep.settings):
            notes.append("Intervals over folds allow for the overlap of their training sets (Nadeau and Bengio).")
        notes += self._few_rows()
        if verdicts & set(_JUDGED):
            notes.append(
                "Differences are paired by seed and fold, under the same prior, and are within noise when their "
                "interval includes zero. Between equal heads, about 1 comparison in 20 still comes out better or "
                "worse. A tally counts the settings that got each verdict on the test set."
            )
        if "no baseline" in verdicts:
            notes.append("No baseline: no run of the baseline head has the same other settings.")
        if "several baselines" in verdicts or (verdicts == {"baseline"} and len(self.sweep.head_keys) > 1):
            notes.append("To compare with one variant of a head, name it, as in --baseline 'responsible C=4'.")
        return notes

    def _few_rows(self) -> list[str]:
        """Seeds that agree on a few test rows would look certain."""
        tested = []
        for setting in self.sweep.settings:
            classes = next(iter(setting.runs.values())).classes
            support = pooled_counts(setting, "trained", "support", classes)
            tested += [(support[index], classes[index]) for index in np.flatnonzero(support > 0)]
        rows, name = min(tested, default=(_FEW_TEST_ROWS, ""))
        if rows >= _FEW_TEST_ROWS:
            return []
        rows = max(1, round(rows))
        return [
            f"The class {name!r} has {count(rows, 'test row')}, so a recall of 100% may truly be as low as "
            f"{100 * rate_interval(rows, rows)[0]:.1f}%. More seeds do not mend that, and ± leaves it out."
        ]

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
        return Board(f"{METRICS[metric]}, {prior} prior, on the test set", columns, baselines, dict(blocks))


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return table[COLUMNS].to_dict("records")


def _difference(row: dict[str, Any], metric: str) -> Difference:
    if not row["pairs"]:
        return Difference("", row["verdict"])
    text = plus_minus(row["difference"], row["difference_high"], metric, sign="+")
    return Difference(text if row["pairs"] == row["n"] else f"{text} (n={row['pairs']})", row["verdict"])
