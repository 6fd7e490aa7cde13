"""The heads on six real data sets whose class mix moves between sites or periods.

    python benchmarks/comparison_real.py --data FOLDER

FOLDER/moving holds a CSV file for each set, with the class in `label`. An interrupted call resumes.

The last quarter of each set's groups is held out, and a fifth of the other rows. The network of comparison_settings.py
trains, untuned, for about 1,000 batches of 64 or at most 30 epochs. Groups are weighted by their rows, and the
intervals are over 3 paired seeds, for these six sets.
"""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from comparison_settings import SMALL_MLP, saved_arrays
from printing import print_table
from trials import DEFAULT_HEAD, parser, run, with_interval

from rs_lightning import Predictor

BY_GROUP = "data.batches=group data.group=group"
METHODS = {
    "posthoc": ("Post-hoc adjustment", f"head=softmax {BY_GROUP}"),
    "empirical": ("Empirical", f"head=empirical {BY_GROUP}"),
    "batch_counts": ("Label counts", f"head=batch_counts {BY_GROUP}"),
    "default": ("Responsible", f"{DEFAULT_HEAD} {BY_GROUP}"),
    "shuffled": ("Empirical, shuffled", "head=empirical"),
}
PAIRED = ("default", "batch_counts")
BATCH, STEPS, MOST_EPOCHS, SEEDS = 64, 1000, 30, 3
PARTS = {"same": "Other rows of the training groups", "future": "Future groups"}


@dataclass(frozen=True)
class MovingSet:
    title: str
    group: str | int  # a column, or a number of consecutive rows
    dropped: tuple[str, ...] = ()


SETS = {
    "heart_hospitals": MovingSet("Heart disease", "site"),
    "bank_by_month": MovingSet("Bank marketing", "period"),
    "electricity": MovingSet("Electricity", 336),
    "gas_drift": MovingSet("Gas sensors", "batch"),
    "occupancy": MovingSet("Occupancy", 1440, ("date", "Light")),  # the light gives the answer away
    "weather": MovingSet("Weather", 128),
}


def read(name: str, data: Path, seed: int) -> tuple[np.ndarray, pd.DataFrame]:
    """The inputs, and each row's label, group and part. The last quarter of the groups is the future."""
    spec, table = SETS[name], pd.read_csv(data / "moving" / f"{name}.csv")
    groups = np.arange(len(table)) // spec.group if isinstance(spec.group, int) else table.pop(spec.group)
    rows = pd.DataFrame({"label": table.pop("label").astype(str), "group": pd.factorize(groups)[0], "part": "train"})
    rows.loc[np.random.default_rng(seed).random(len(rows)) < 0.2, "part"] = "same"
    rows.loc[rows.group >= round(0.75 * rows.group.nunique()), "part"] = "future"
    inputs = pd.get_dummies(table.drop(columns=list(spec.dropped))).astype(np.float32)
    return inputs.fillna(inputs[rows.part == "train"].median()).to_numpy(np.float32), rows


def within_groups(rows: pd.DataFrame) -> float:
    """Each group's balanced accuracy over the classes that it has, weighted by its rows."""
    balanced = rows.groupby(["group", "label"]).correct.mean().groupby("group").mean()
    return 100 * np.average(balanced, weights=rows.groupby("group").size())


def measure(name: str, seed: int, data: Path, runs: Path) -> list[dict]:
    inputs, rows = read(name, data, seed)
    train, same, labels = rows.part == "train", rows.part == "same", rows.label.to_numpy(str)
    arrays = {"x_train": inputs[train], "y_train": labels[train], "group": rows.group[train].to_numpy()}
    arrays |= {"x_test": inputs[same], "y_test": labels[same]}
    epochs = min(math.ceil(STEPS * BATCH / train.sum()), MOST_EPOCHS)
    shared = f"data=arrays data.val_fraction=0 {SMALL_MLP} batch_size={BATCH} epochs={epochs} seed={seed}".split()
    shared.append(saved_arrays(runs / "data" / f"{name}_{seed}.npz", lambda: arrays))
    scores = []
    for method, (_, overrides) in METHODS.items():
        run(directory := runs / name / method / str(seed), [*shared, *overrides.split()])
        rows["correct"] = Predictor.load(directory).predict(inputs, prior="uniform").astype(str) == labels
        key = {"set": name, "seed": seed, "method": method}
        scores += [key | {"part": part, "score": within_groups(rows[rows.part == part])} for part in PARTS]
    return scores


def print_part(title: str, scores: pd.DataFrame) -> None:
    table = scores.pivot(index=["set", "seed"], columns="method", values="score")[list(METHODS)]
    by_seed = {SETS[name].title: table.loc[name] for name in SETS} | {"Mean": table.groupby("seed").mean()}
    rows = [
        [name, *(f"{mean:.1f}" for mean in seeds.mean())]
        + [with_interval(seeds[method] - seeds.empirical, sign="+") for method in PAIRED]
        for name, seeds in by_seed.items()
    ]
    header = ["Set", *(label for label, _ in METHODS.values()), *(f"{METHODS[one][0]} − empirical" for one in PAIRED)]
    print_table(header, rows, title=f"{title}: balanced accuracy within groups, %")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--data", type=Path, required=True, metavar="FOLDER")
    options = arguments.parse_args()
    trials = [(name, seed) for seed in range(SEEDS) for name in SETS]
    scores = pd.DataFrame([one for trial in trials for one in measure(*trial, options.data, options.runs)])
    for part, title in PARTS.items():
        print_part(title, scores[scores.part == part])


if __name__ == "__main__":
    main()
