"""A sweep's settings in the order of their validation scores, so that nobody chooses by the test set."""

import math
from collections import defaultdict

import numpy as np

from rs_lightning.display.terminal import printable
from rs_lightning.report.naming import METRICS, describe, plus_minus
from rs_lightning.report.replicates import interval, over_replicates
from rs_lightning.report.rivals import rival_sets, validation_rows
from rs_lightning.report.sweep import Setting, Sweep
from rs_lightning.report.table import Cell, Column, Table, cells
from rs_lightning.vocabulary import LOWER_IS_BETTER

_BEST_UNDER_UNIFORM = ("balanced_accuracy", "many_shot_recall", "medium_shot_recall", "few_shot_recall")


def rank_settings(sweep: Sweep, metric: str | None) -> Table | None:
    """By `metric`, or by what the runs optimised. None without validation scores, or with nothing to choose from."""
    name = _criterion(sweep, metric)
    rivals = rival_sets(sweep)
    if not any(len(settings) > 1 and _validated(settings, name) for settings in rivals):
        return None
    common = [key for key in sweep.varying_keys if all(len({s.pick([key]) for s in own}) == 1 for own in rivals)]
    keys = [key for key in sweep.varying_keys if key not in common]
    titles = [describe(settings[0].named(common)) for settings in rivals]
    if len(set(titles)) < len(titles):
        titles = [f"{shared} (validation set {number})".strip() for number, shared in enumerate(titles, 1)]
    note = "Choose by validation, and quote the test score: the winner's validation score is flattered by the choice."
    if len(rivals) > 1:
        note += " Each block was validated on other rows, or over other data seeds or folds, and is ranked apart."
    prior, score = name.split("/", 1)
    title = METRICS.get(score) or f"{printable(score)} (%)"
    return Table(
        f"Settings ranked on validation data: {title}, {prior} prior",
        [Column("rank"), Column("setting", wraps=True), Column("n"), Column("validation"), Column("test")],
        {shared: _rows(settings, keys, name) for shared, settings in zip(titles, rivals, strict=True)},
        note,
    )


def why_unranked(sweep: Sweep) -> list[str]:
    """A note, if there are validation scores and no two can be compared."""
    rivals = [settings for settings in rival_sets(sweep) if _validated(settings, "trained/accuracy")]
    if len(rivals) < 2 or any(len(settings) > 1 for settings in rivals):
        return []
    return [
        "The settings are not ranked, since no two were validated on the same rows. That takes the same data, data "
        "seeds and folds, and between backbones a number for data.val_fraction."
    ]


def _criterion(sweep: Sweep, metric: str | None) -> str:
    """A prior and a score, such as `trained/nll`."""
    objectives = {run.objective for run in sweep.runs}
    shared = objectives.pop().removeprefix("val/") if len(objectives) == 1 else ""
    if _validated(sweep.settings, shared) and metric in (None, shared.partition("/")[2]):
        return shared
    metric = metric or "balanced_accuracy"
    uniform = metric in _BEST_UNDER_UNIFORM and _validated(sweep.settings, f"uniform/{metric}")
    return f"{'uniform' if uniform else 'trained'}/{metric}"


def _validated(settings: list[Setting], name: str) -> bool:
    runs = (run for setting in settings for run in setting.runs.values())
    return any(not math.isnan(run.logged.get(f"val/{name}", math.nan)) for run in runs)


def _validation_mean(setting: Setting, name: str) -> float:
    """Each set of rows weighs the same, so that a seed missing on a hard one is no advantage."""
    by_rows = defaultdict(list)
    for run in setting.runs.values():
        by_rows[validation_rows(run)].append([run.logged.get(f"val/{name}", math.nan)])
    return interval(np.array([interval(np.array(seeds))[1] for seeds in by_rows.values()]))[1][0]


def _rows(settings: list[Setting], keys: list[str], name: str) -> list[list[Cell]]:
    score, rows = name.partition("/")[2], []
    for setting in settings:
        samples = {
            key: np.array([run.logged.get(f"{split}/{name}", math.nan) for split in ("val", "test")])
            for key, run in setting.runs.items()
        }
        n, mean, half = over_replicates(setting, samples, 2)
        mean[0] = _validation_mean(setting, name)
        loss = np.nan_to_num(mean[0] if score in LOWER_IS_BETTER else -mean[0], nan=math.inf)
        scores = [plus_minus(value, value + margin, score) for value, margin in zip(mean, half, strict=True)]
        rows.append((loss, [describe(setting.named(keys)), str(n[0]), *scores]))
    # Ties keep the settings' order and share a rank: the test scores must not break them.
    rows.sort(key=lambda row: row[0])
    losses = [loss for loss, _ in rows]
    return [cells([str(losses.index(loss) + 1) if loss < math.inf else "-", *texts]) for loss, texts in rows]
