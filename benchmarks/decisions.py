"""Whether a wanted recall, precision or number of rows gives what it promises, on real tables and under other mixes.

    python benchmarks/decisions.py FOLDER [--splits 6] [--tables car caravan] [--set backbone=linear]

FOLDER holds CSV files with the column `label`. Each split trains with rs-train on two thirds of the distinct rows.
The other third is the new file: as it is, and thinned to two other mixes.

Each rarer class with 30 rows or more is decided: as the rows are, with the class half as common, and with it five
times as common. Only the precision and the top rows are told the mix.
"""

import argparse
import contextlib
import io
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from printing import print_table
from sklearn.model_selection import train_test_split

from rs_lightning import Predictor
from rs_lightning.commands.train import main as rs_train
from rs_lightning.errors import InputError

GOALS = [("recall", 0.5), ("recall", 0.8), ("recall", 0.9), ("precision", 0.3), ("precision", 0.7), ("top", 50)]
MIXES = ("as trained", "half as common", "five times as common")
LEAST_ROWS = 30


def trained(table, seed, folder, overrides):
    """A model, and the rows that it has not seen."""
    known, new = train_test_split(table, test_size=1 / 3, stratify=table.label, random_state=seed)
    known.to_csv(folder / "known.csv", index=False)
    new.to_csv(folder / "new.csv", index=False)
    data = ["data=table", f"data.path={folder}/known.csv", f"data.test_path={folder}/new.csv", "data.label=label"]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        rs_train([*data, *overrides, f"seed={seed}", f"data_seed={seed}", "plots=false", f"hydra.run.dir={folder}/run"])
    return Predictor.load(folder / "run"), new


def thinned(new, name, mix, stream):
    """The rows that are left, and their mix. Where the class is more common, the others' shares change unevenly."""
    counts = new.label.value_counts()
    kept = pd.Series(1.0, counts.index)
    if mix == MIXES[1]:
        kept[name] = 0.5
    elif mix == MIXES[2]:
        kept[:] = stream.uniform(0.1, 0.3, len(kept))
        kept[name] = 1.0
    return new[stream.random(len(new)) < new.label.map(kept)], (counts * kept).to_dict()


def trials(predictor, new, name, stream):
    """A recall is asked for without a word on the mix. The other goals need the mix, and are told it."""
    for mix in MIXES:
        rows, shares = thinned(new, name, mix, stream)
        members, inputs = (rows.label == name).to_numpy(), rows.drop(columns="label")
        for kind, wanted in GOALS if members.any() else ():
            options = {"prior": "trained" if kind == "recall" else shares, kind: {name: wanted}}
            trial = {"mix": mix, "kind": kind, "wanted": wanted}
            try:
                cut, passed = predictor.cut(inputs, **options), predictor.predict(inputs, **options) == name
            except InputError:
                yield trial | {"refused": True}
                continue
            score = "recall" if kind == "recall" else "precision"
            found = members[passed].sum() / max(members.sum() if kind == "recall" else passed.sum(), 1)
            low, high = getattr(cut, f"{score}_interval")
            outcome = {"found": found, "expected": getattr(cut, score), "covered": low <= found <= high}
            few = any("few examples" in warning for warning in cut.warnings)
            yield trial | outcome | {"width": high - low, "few": few, "refused": False}


def measure(path, splits, overrides):
    table = pd.read_csv(path, dtype={"label": str})
    table = table.drop_duplicates(list(table.columns.drop("label")))
    counts = table.label.value_counts()
    table = table[table.label.map(counts) >= 10]
    for seed in range(splits):
        with tempfile.TemporaryDirectory() as folder:
            predictor, new = trained(table, seed, Path(folder), overrides)
        for name in counts[counts >= LEAST_ROWS].index[1:]:
            for trial in trials(predictor, new, name, np.random.default_rng(seed)):
                yield {"table": path.stem, "split": seed, "class": name, **trial}


def mean(part, column):
    """In %, with each table counting alike."""
    return 100 * part[column].astype(float).groupby(part.table).mean().mean()


def achieved(part):
    """With the standard error between splits."""
    splits = part.groupby(["table", "split"]).found.mean().dropna().groupby("table").sem()
    return f"{mean(part, 'found'):.1f} ± {100 * np.sqrt((splits**2).sum()) / len(splits):.1f}"


def report(found):
    def line(part):
        others = (f"{mean(part, column):.0f}" for column in ("covered", "width", "few", "refused"))
        return [f"{mean(part, 'expected'):.1f}", achieved(part), *others]

    header = ["Expected", "Achieved", "Interval covers", "Its width", "Too few examples", "Cannot be met"]
    goals = found.groupby(["kind", "wanted"], sort=False)
    print_table(["Wanted", *header], ([f"{kind} {wanted:g}", *line(part)] for (kind, wanted), part in goals))
    for column in ("mix", "table"):
        parts = goals.get_group(("recall", 0.8)).groupby(column, sort=False)
        print_table([column, *header], ([key, *line(part)] for key, part in parts), title="Recall 0.8")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=6)
    parser.add_argument("--tables", nargs="+", help="the files' names, without .csv (default: all)")
    parser.add_argument("--set", nargs="+", default=[], help="settings for rs-train")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    paths = [path for path in sorted(arguments.folder.glob("*.csv")) if path.stem in (arguments.tables or [path.stem])]
    report(pd.DataFrame(trial for path in paths for trial in measure(path, arguments.splits, arguments.set)))


if __name__ == "__main__":
    main()
