"""A sweep's settings in the order of their validation scores, so that nobody chooses by the test set."""

import math
from collections import defaultdict

import numpy as np

from rs_lightning.config.identity import changes_rows
from rs_lightning.display.terminal import printable
from rs_lightning.report.naming import METRICS, describe, plus_minus
from rs_lightning.report.replicates import over_replicates
from rs_lightning.report.sweep import Setting, Sweep
from rs_lightning.report.table import Cell, Column, Table, cells
from rs_lightning.vocabulary import LOWER_IS_BETTER

_BEST_UNDER_UNIFORM = ("balanced_accuracy", "many_shot_recall", "medium_shot_recall", "few_shot_recall")


def rank_settings(sweep: Sweep, metric: str | None) -> Table | None:
    """By `metric`, or by what the runs optimised. None without validation scores, or with nothing to choose from."""
    name = _criterion(sweep, metric)
    data_keys = [key for key in sweep.shared_keys if changes_rows(key)]
    keys = [key for key in sweep.varying_keys if key not in data_keys]
    rivals = defaultdict(list)
    for setting in sweep.settings:
        rivals[describe(setting.named(data_keys))].append(setting)
    if not _validated(sweep, name) or len(rivals) == len(sweep.settings):
        return None
    prior, score = name.split("/", 1)
    title = METRICS.get(score) or f"{printable(score)} (%)"
    return Table(
        f"Settings ranked on validation data: {title}, {prior} prior",
        [Column("rank"), Column("setting", wraps=True), Column("n"), Column("validation"), Column("test")],
        {shared: _rows(settings, keys, name) for shared, settings in rivals.items()},
        "Choose by validation, and quote the test score: the winner's validation score is flattered by the choice.",
    )


def _criterion(sweep: Sweep, metric: str | None) -> str:
    """A prior and a score, such as `trained/nll`."""
    objectives = {run.objective for run in sweep.runs}
    shared = objectives.pop().removeprefix("val/") if len(objectives) == 1 else ""
    if _validated(sweep, shared) and metric in (None, shared.partition("/")[2]):
        return shared
    metric = metric or "balanced_accuracy"
    uniform = metric in _BEST_UNDER_UNIFORM and _validated(sweep, f"uniform/{metric}")
    return f"{'uniform' if uniform else 'trained'}/{metric}"


def _validated(sweep: Sweep, name: str) -> bool:
    return any(not math.isnan(run.logged.get(f"val/{name}", math.nan)) for run in sweep.runs)


def _rows(settings: list[Setting], keys: list[str], name: str) -> list[list[Cell]]:
    score, rows = name.partition("/")[2], []
    for setting in settings:
        samples = {
            key: np.array([run.logged.get(f"{split}/{name}", math.nan) for split in ("val", "test")])
            for key, run in setting.runs.items()
        }
        n, mean, half = over_replicates(setting, samples, 2)
        loss = np.nan_to_num(mean[0] if score in LOWER_IS_BETTER else -mean[0], nan=math.inf)
        scores = [plus_minus(value, value + margin, score) for value, margin in zip(mean, half, strict=True)]
        rows.append((loss, [describe(setting.named(keys)), str(n[0]), *scores]))
    # Ties keep the settings' order and share a rank: the test scores must not break them.
    rows.sort(key=lambda row: row[0])
    losses = [loss for loss, _ in rows]
    return [cells([str(losses.index(loss) + 1) if loss < math.inf else "-", *texts]) for loss, texts in rows]
