"""The table of runs.csv."""

import pandas as pd

from rs_lightning.report.naming import METRICS, REPLICATE_KEYS
from rs_lightning.report.sweep import Sweep


def run_table(sweep: Sweep) -> pd.DataFrame:
    """A row per run: its settings, its overall scores under the names that are logged, and its code."""
    rows = [
        {
            "run": run.name,
            **setting.named(sweep.keys),
            **dict(zip(REPLICATE_KEYS, run.replicate, strict=True)),
            **{name: value for name, value in run.logged.items() if name.split("/", 2)[2] in METRICS},
            **{
                f"test_mixes/{ratio:g}/{prior}/{metric}": value
                for (ratio, prior), scores in run.mixes.items()
                for metric, value in scores.items()
            },
            "mix_movement": run.mix_movement,
            **run.versions,
        }
        for setting in sweep.settings
        for run in setting.runs.values()
    ]
    return pd.DataFrame(rows).dropna(axis="columns", how="all")
