"""Scores of a cross-validation's test predictions taken together, in which each row stands once."""

import math
from collections import defaultdict

import numpy as np
import pandas as pd

from rs_lightning.numerics.intervals import rate_interval
from rs_lightning.report.naming import count, describe
from rs_lightning.report.per_class import classes_by_size
from rs_lightning.report.replicates import pooled_counts, pooled_effective, repeats
from rs_lightning.report.results import Run
from rs_lightning.report.sweep import Setting, Sweep
from rs_lightning.report.table import Column, Table, cells
from rs_lightning.stored.files import spreadsheet_text
from rs_lightning.vocabulary import rarer_class


def pool_folds(sweep: Sweep) -> Table | None:
    blocks = defaultdict(list)
    for setting in sweep.settings:
        if setting.folds is None:
            continue
        names = classes_by_size([setting])[0]
        support = pooled_counts(setting, "trained", "support", names)
        if not (support > 0).any():
            continue
        rarest = np.flatnonzero(support > 0)[-1]
        folds = min(map(len, repeats(setting)))
        extent = f"{folds} of {count(setting.folds, 'fold')}, {np.nansum(support):,.0f} rows"
        title = f"{describe(setting.named(sweep.varying_keys))} ({extent}; the rarest is {names[rarest]!r})".strip()
        for prior in sweep.priors:
            correct, tested = (pooled_counts(setting, prior, name, names) for name in ("correct", "support"))
            if (known := tested > 0).any():
                balanced = _percent((correct[known] / tested[known]).mean())
                pr_auc = _percent(pooled_pr_auc(setting)) if prior == "trained" else ""
                rates = [_rate(setting, prior, over, names[rarest]) for over in ("support", "predicted")]
                blocks[title].append(cells([prior, balanced, pr_auc, *rates]))
    note = "Each seed's folds are pooled, and the seeds averaged. The 95% intervals count independent rows."
    if any(row[2].text == "-" for rows in blocks.values() for row in rows):
        note += " PR-AUC needs each fold's predictions/test.csv, with a column for every class."
    columns = list(map(Column, ("prior", "balanced accuracy", "PR-AUC", "rarest's recall", "rarest's precision")))
    return Table("Test predictions pooled over folds (%)", columns, dict(blocks), note) if blocks else None


def pooled_pr_auc(setting: Setting) -> float:
    """NaN if a fold's predictions are lost, or hold only the likeliest classes."""
    from sklearn.metrics import average_precision_score

    values = []
    for runs in repeats(setting):
        classes = runs[0].classes
        try:
            rows = pd.concat([_predictions(run) for run in runs])
            labels = rows["label"].to_numpy()
            wanted = [classes[rarer_class(runs[0].train_counts.tolist())]] if len(classes) == 2 else classes
            tested = {name: own for name in wanted if (own := labels == spreadsheet_text(name)).any()}
            scores = [average_precision_score(own, rows[f"p_{name}"]) for name, own in tested.items()]
        except (OSError, KeyError, ValueError):
            return math.nan
        values.append(sum(scores) / len(scores) if scores else math.nan)
    return sum(values) / len(values)


def _predictions(run: Run) -> pd.DataFrame:
    path = run.directory / "predictions" / "test.csv"
    rows = pd.read_csv(path, dtype={"label": str, "prediction": str}, na_filter=False)
    if len(rows) != run.per_class["trained", "support"].sum():
        raise ValueError(f"{path} is cut short")
    return rows


def _percent(value: float) -> str:
    return "-" if math.isnan(value) else f"{100 * value:.2f}"


def _rate(setting: Setting, prior: str, over: str, label: str) -> str:
    """A class's correct rows as a share of its `support`, or of those `predicted` as it."""
    hits, rows = (pooled_counts(setting, prior, name, [label])[0] for name in ("correct", over))
    if not rows > 0:
        return "-"
    low, high = rate_interval(hits, rows, pooled_effective(setting, prior, over, [label])[0])
    return f"{100 * hits / rows:.1f} ({100 * low:.1f}-{100 * high:.1f})"
