"""Which settings were validated on the same rows, so that their validation scores can be compared."""

from collections import defaultdict
from collections.abc import Hashable

from rs_lightning.config.identity import changes_rows
from rs_lightning.report.results import Run
from rs_lightning.report.sweep import Setting, Sweep


def rival_sets(sweep: Sweep) -> list[list[Setting]]:
    """Over all their runs, the settings of a set met the same validation rows. Seeds that share rows may be missing."""
    rivals = defaultdict(list)
    for setting in sweep.settings:
        rivals[frozenset(map(validation_rows, setting.runs.values()))].append(setting)
    return list(rivals.values())


def validation_rows(run: Run) -> Hashable:
    """Equal for runs that validated on the same rows. Where a result does not name them, its settings decide."""
    if run.val_rows is not None:
        return run.val_rows
    splitting = frozenset((key, value) for key, value in run.settings.items() if changes_rows(key))
    return splitting, run.replicate.data_seed, run.replicate.fold, _out_of_fold(run)


def _out_of_fold(run: Run) -> bool:
    """The tabular ensemble validates on its training rows, unless a split is asked for."""
    settings = run.settings
    ensemble = settings.get("backbone") == "tabular" and settings.get("backbone.members") != 1
    asked = settings.get("data.val_fraction") != "auto" or "data.val_size" in settings or "data.split_time" in settings
    return ensemble and not asked
