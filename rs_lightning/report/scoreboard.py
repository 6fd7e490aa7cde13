"""The summary laid out for reading: what the terminal and the page both show."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
import pandas as pd

from rs_lightning.display.terminal import printable
from rs_lightning.numerics.intervals import rate_interval
from rs_lightning.report.mixes import mix_table
from rs_lightning.report.naming import METRICS, REPLICATE_KEYS, count, describe, head_label, is_unset, plus_minus, show
from rs_lightning.report.pooling import pool_folds
from rs_lightning.report.ranking import rank_settings, why_unranked
from rs_lightning.report.replicates import pooled_counts, pooled_effective
from rs_lightning.report.summary import COLUMNS, Baseline, summarize
from rs_lightning.report.sweep import Sweep
from rs_lightning.report.table import Cell, Column, Table, cells

PRIOR_NOTES = {
    "uniform": "Every head decides as if the classes were equally common. For softmax this is post-hoc adjustment.",
    "trained": "Every head decides under the class mix that it met in training.",
}
_JUDGED = ("better", "within noise", "worse")
_FEW_TEST_ROWS = 30
_HARDLY_MOVED = 0.02  # in the log of a share


class Report:
    """A sweep's summary against its baseline and, for heads beyond the two plain ones, against empirical too."""

    def __init__(self, sweep: Sweep, baseline: Baseline, metric: str | None = None) -> None:
        """`metric` is the one that the user asked for, if any."""
        self.sweep = sweep
        self.chosen_metric, self.metric = metric, metric or "balanced_accuracy"
        self.ranking = rank_settings(sweep, metric)
        self.listings = [listing for listing in (self.ranking, pool_folds(sweep), mix_table(sweep, metric)) if listing]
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
        notes += self._few_rows() + why_unranked(self.sweep)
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

    def flatness(self) -> str:
        """Why the responsible head's runs agree whatever C is, if they do. Otherwise nothing."""
        runs = [run for run in self.sweep.runs if run.settings["head"] == "responsible" and run.settings.get("C")]
        still = [run.mix_movement for run in runs if run.mix_movement < _HARDLY_MOVED]
        if not still:
            return ""
        return (
            f"In {len(still):,} of {count(len(runs), 'responsible run')} the batches' class mix hardly moved from the "
            f"head's prior: a share by at most {100 * max(still):.2g}% on average. There C changes little, and the "
            "head acts as empirical does. For the published algorithm, set head.memory=0. For rows that come in groups "
            "with mixes of their own, use head=grouped."
        )

    def _few_rows(self) -> list[str]:
        """Seeds that agree on a few test rows would look certain."""
        tested = []
        for setting in self.sweep.settings:
            classes = next(iter(setting.runs.values())).classes
            support = pooled_counts(setting, "trained", "support", classes)
            effective = pooled_effective(setting, "trained", "support", classes)
            tested += [(effective[index], support[index], classes[index]) for index in np.flatnonzero(support > 0)]
        worth, rows, name = min(tested, default=(_FEW_TEST_ROWS, 0, ""))
        if worth >= _FEW_TEST_ROWS:
            return []
        worth, rows = max(1, round(worth)), max(1, round(rows))
        alike = f", worth {count(worth, 'independent one')}" if worth < rows else ""
        return [
            f"The class {name!r} has {count(rows, 'test row')}{alike}, so a recall of 100% may truly be as low as "
            f"{100 * rate_interval(worth, worth)[0]:.1f}%. More seeds do not mend that, and ± leaves it out."
        ]

    def board(self, metric: str, prior: str) -> Table:
        """Every setting's score under one prior, against each baseline."""
        sweep = self.sweep
        chosen = (self.table["metric"] == metric) & (self.table["prior"] == prior)
        records = {label: _records(table[chosen]) for label, table in self._tables.items()}
        scores = next(iter(records.values()))
        baselines = [label for label, rows in records.items() if any(row["verdict"] != "baseline" for row in rows)]
        blocks, compared = defaultdict(list), defaultdict(list)
        for i, (setting, score) in enumerate(zip(sweep.settings, scores, strict=True)):
            head = ["" if is_unset(value) else show(value) for value in setting.pick(sweep.head_keys)]
            own = cells([*head, str(score["n"]), plus_minus(score["mean"], score["high"], metric)])
            differences = [_difference(records[label][i], metric) for label in baselines]
            family = head_label(setting.named([key for key in sweep.head_keys if key != "C"]))
            shared = describe(setting.named(sweep.shared_keys))
            blocks[shared].append(own + differences)
            compared[shared].append((family, differences))
        columns = [Column(printable(key.removeprefix("head."))) for key in sweep.head_keys]
        columns += [Column("n", "number"), Column("mean", "number")]
        columns += [Column(f"vs {label}", "comparison") for label in baselines]
        tallies = _tallies([row for rows in compared.values() for row in rows], baselines)
        return Table(f"{METRICS[metric]}, {prior} prior, on the test set", columns, dict(blocks), findings=tallies)


def _tallies(compared: list[tuple[str, list[Cell]]], baselines: list[str]) -> list[str]:
    """How often each family, which is a head with its options but for C, got each verdict against each baseline."""
    lines = []
    for i, baseline in enumerate(baselines):
        tallies: dict[str, Counter[str]] = defaultdict(Counter)
        for family, differences in compared:
            if differences[i].verdict in _JUDGED and family not in baselines[:i]:
                tallies[family][differences[i].verdict] += 1
        for family, tally in tallies.items():
            counted = ", ".join(f"{tally[verdict]} {verdict}" for verdict in _JUDGED if tally[verdict])
            verdicts = f"{counted} (of {tally.total():,} settings)" if tally.total() > 1 else next(iter(tally))
            lines.append(f"{family} vs {baseline}: {verdicts}")
    return lines


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return table[COLUMNS].to_dict("records")


def _difference(row: dict[str, Any], metric: str) -> Cell:
    if not row["pairs"]:
        return Cell("", verdict=row["verdict"])
    text = plus_minus(row["difference"], row["difference_high"], metric, sign="+")
    return Cell(text if row["pairs"] == row["n"] else f"{text} (n={row['pairs']})", verdict=row["verdict"])
