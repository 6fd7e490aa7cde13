"""Real tables whose class mix moves, cut into a past to train on and future groups, and the runs trained on them."""

import contextlib
import io
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rs_lightning import Predictor
from rs_lightning.commands.train import main as rs_train

# What makes a group: a column's value, or a number of rows in the file's order.
GROUPS = {
    "heart_hospitals": "site",
    "bank_by_month": "period",
    "electricity": 336,
    "gas_drift": "batch",
    "occupancy": 1440,
    "weather": 128,
}
NO_INPUTS = {"occupancy": ["date", "Light"]}  # the light gives the answer away


@dataclass
class Case:
    predictor: Predictor
    held_out: pd.DataFrame  # a random quarter of the past, which the run has only been tested on
    future: list[pd.DataFrame]


def read(name, args):
    return pd.read_csv(args.data / "moving" / f"{name}.csv", dtype={"label": str}).drop(columns=NO_INPUTS.get(name, []))


def trained(name, rows, args):
    """The default run on three quarters of the rows, trained once, and the other quarter."""
    folder = args.cache / f"{name}-{'past' if args.past else 'future'}"
    held = np.random.default_rng(0).random(len(rows)) < 0.25
    if not (folder / "run" / "result.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        rows[~held].to_csv(folder / "train.csv", index=False)
        rows[held].to_csv(folder / "test.csv", index=False)
        files = [f"data.path={folder / 'train.csv'}", f"data.test_path={folder / 'test.csv'}"]
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            rs_train(["data=table", *files, "data.label=label", f"hydra.run.dir={folder / 'run'}"])
    return Predictor.load(folder / "run"), rows[held]


def moving(name, args):
    """The last quarter of the groups is the future. With --past it is dropped, and the rest is cut in the same way."""
    rows, by = read(name, args), GROUPS[name]
    keys = rows.pop(by) if isinstance(by, str) else np.arange(len(rows)) // by
    groups = [group for _, group in rows.groupby(keys, sort=False)]
    if args.past:
        groups = groups[: len(groups) * 3 // 4]
    first = len(groups) * 3 // 4
    return Case(*trained(name, pd.concat(groups[:first]), args), groups[first:])


def resampled(rows, classes, size, rng):
    """A sample with a random class mix and no other change, and that mix."""
    mix = rng.dirichlet(np.ones(len(classes)))
    chances = rows.label.map(pd.Series(mix, classes) / rows.label.value_counts())
    return rows.sample(size, replace=True, weights=chances, random_state=rng), mix
