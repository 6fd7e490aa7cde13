"""head=grouped on real tables whose rows come in groups, beside head=empirical, plain EM and CatBoost.

    python benchmarks/grouped.py FOLDER --work SCRATCH [--past] [--plot FILE]

FOLDER holds the folders `grouped` and `moving`, with the classes in the column `label`. In `grouped`, every fourth
group is tested. In `moving`, the last quarter of the groups is. `--past` drops those and cuts the rest in the same way:
all tuning was done there. CatBoost must be installed. Finished fits are kept in SCRATCH, and several copies of this
script can share one.

Our runs take the default recipe. Plain EM calibrates the empirical run on its held-out rows, and solves for each test
group's mix. On tables with numbers, CatBoost grows 400 trees at 0.1, stopping early on a seventh of the rows; "with
means" it also gets each group's column means and each row's distance from them. Times are of one core, less imports.
"""

import argparse
import json
import multiprocessing
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from filelock import FileLock
from matplotlib.figure import Figure
from printing import print_table
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

import rs_lightning.run.pipeline  # noqa: F401  (imports are not timed)
from rs_lightning import LabelShift, estimate_prior
from rs_lightning.commands.train import main

# What makes a group of a moving set: a column's value, or a number of rows in the file's order.
MOVING = {
    "electricity": 48,
    "bank_by_month": "period",
    "weather": 30,
    "occupancy": 240,
    "gas_drift": "batch",
    "heart_hospitals": "site",
}
GROUPED = ["apnea_minutes", "mitbih", "promise_defects", "force_lithology", "protein_cb513", "legal_roles"]
EIGHT = [*list(MOVING)[:4], *GROUPED[:4]]


def split(folder, name, past):
    if name in GROUPED:
        table = pd.read_csv(folder / f"grouped/{name}.csv", dtype={"label": str})
        table = table[table.group % 4 != 3] if past else table
        new = table.group % 4 == (2 if past else 3)
    else:
        table, by = pd.read_csv(folder / f"moving/{name}.csv", dtype={"label": str}), MOVING[name]
        table = table.drop(columns=["date", "Light"] if name == "occupancy" else [])  # the light gives the answer away
        table["group"] = pd.factorize(table.pop(by))[0] if isinstance(by, str) else np.arange(len(table)) // by
        table = table[table.group < table.group.nunique() * 3 // 4] if past else table
        new = table.group >= table.group.nunique() * 3 // 4
    return table[~new], table[new & table.label.isin(table.label[~new])]


def ours(head, train, test, seed, folder):
    train.to_csv(folder / "train.csv", index=False)
    test.to_csv(folder / "test.csv", index=False)
    data = [f"data.path={folder / 'train.csv'}", f"data.test_path={folder / 'test.csv'}", "data.label=label"]
    data += ["data=text" if "text" in train else "data=table", "data.group=group"]
    began = time.process_time()
    main([*data, f"head={head}", f"seed={seed}", f"data_seed={seed}", "plots=false", f"hydra.run.dir={folder / 'run'}"])
    result = json.loads((folder / "run/result.json").read_text())
    return result, {"accuracy": result["test"]["trained"]["accuracy"], "seconds": time.process_time() - began}


def empirical(train, test, seed, folder):
    result, scores = ours("empirical", train, test, seed, folder)
    classes = result["classes"]
    val, new = (pd.read_csv(folder / f"run/predictions/{name}.csv", dtype={"label": str}) for name in ("val", "test"))
    shift = LabelShift.fit(val.filter(regex="^p_"), val.label, classes=classes, prior=result["train_counts"])
    right = 0
    for _, rows in new.groupby(test.group.to_numpy()[new.row]):
        likelihood = np.asarray(shift.log_likelihood(rows.filter(regex="^p_")))
        with np.errstate(divide="ignore"):
            chosen = (likelihood + np.log(estimate_prior(likelihood).prior)).argmax(1)
        right += (np.array(classes)[chosen] == rows.label).sum()
    return scores | {"em": right / len(new)}


def grouped(train, test, seed, folder):
    result, scores = ours("grouped", train, test, seed, folder)
    return scores | result["groups"]


def catboost(train, test, seed, folder):
    from catboost import CatBoostClassifier

    if train.drop(columns="group").select_dtypes("number").columns.empty:
        return {}
    scores = {}
    for name in ("accuracy", "with means"):
        x, new = (inputs(table, means=name == "with means") for table in (train, test))
        fit, stop = train_test_split(np.arange(len(x)), test_size=1 / 7, random_state=seed)
        stop = stop[train.label.iloc[stop].isin(train.label.iloc[fit])]
        quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
        options = {"cat_features": list(x.select_dtypes("category")), "early_stopping_rounds": 50, "random_seed": seed}
        model = CatBoostClassifier(400, 0.1, **options, **quiet)
        model.fit(x.iloc[fit], train.label.iloc[fit], eval_set=(x.iloc[stop], train.label.iloc[stop]))
        scores[name] = (model.predict(new).ravel() == test.label).mean()
    return scores


def inputs(table, *, means):
    x = table.drop(columns=["label", "group"])
    numbers, texts = x.select_dtypes("number"), x.select_dtypes(exclude="number").fillna("").astype("category")
    centres = numbers.groupby(table.group).transform("mean")
    added = [centres.add_prefix("mean "), (numbers - centres).add_prefix("distance ")] if means else []
    return pd.concat([numbers, *added, texts], axis=1)


METHODS = {"grouped": grouped, "empirical": empirical, "catboost": catboost}


def measure(method, name, seed, folder, arguments):
    torch.set_num_threads(1)
    with (folder / "log").open("w") as log, redirect_stdout(log), redirect_stderr(log), threadpool_limits(1):
        scores = METHODS[method](*split(arguments.folder, name, arguments.past), seed, folder)
    (folder / "scores.json").write_text(json.dumps(scores))


def measured(method, name, seed, arguments, *, wait):
    """Each fit is forked, so that it pays for no import."""
    folder = arguments.work / ("past" if arguments.past else "new") / method / f"{name}-{seed}"
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / "lock", timeout=-1 if wait else 0):
            if not (folder / "scores.json").exists():
                work = (method, name, seed, folder, arguments)
                (process := multiprocessing.get_context("fork").Process(target=measure, args=work)).start()
                process.join()
            return json.loads((folder / "scores.json").read_text())
    except TimeoutError:
        return None


def best_among(names, grouped, empirical):
    """The test accuracy of what a run would keep of these candidates. Of one that it did not keep, only the gain before
    calibration is known."""
    candidates = grouped["candidates"]
    passed = [name for name in names if name in candidates and candidates[name]["passes"]]
    best = max(passed, key=lambda name: candidates[name]["gain"], default="plain")
    gain = candidates[best]["test_accuracy"] - candidates["plain"]["test_accuracy"]
    return grouped["accuracy"] if best == grouped["kept"] else empirical["accuracy"] + gain


def figures(fits):
    found = {}
    if empirical := fits.get("empirical"):
        found |= {"Empirical": empirical["accuracy"], "Plain EM": empirical["em"]}
    if (grouped := fits.get("grouped")) and empirical:
        found["Head alone"] = best_among(["afterwards", "through"], grouped, empirical)
        found["Means alone"] = best_among(["means"], grouped, empirical)
        found["Grouped"] = grouped["accuracy"]
    if trees := fits.get("catboost"):
        found |= {"CatBoost": trees["accuracy"], "CatBoost with means": trees["with means"]}
    found = {name: 100 * value for name, value in found.items()}
    return found | ({"Time over empirical": grouped["seconds"] / empirical["seconds"]} if grouped and empirical else {})


def plot(means, path):
    styles = {
        "Plain EM": ("plain EM in each group", "#999999", "x"),
        "Head alone": ("the grouped head alone", "#0072B2", "."),
        "Grouped": ("head=grouped, with group means", "#009E73", "o"),
    }
    gains = means[list(styles)].sub(means["Empirical"], axis=0).sort_values("Grouped")
    axes = (figure := Figure(figsize=(7, 4), layout="constrained")).subplots()
    axes.axvline(0, color="black", linewidth=0.8)
    for column, (label, colour, marker) in styles.items():
        axes.plot(gains[column], gains.index, marker, color=colour, markerfacecolor="none" if marker == "o" else colour)
        axes.lines[-1].set(label=label, markersize=9, markeredgewidth=1.6)
    axes.grid(axis="y", color="0.92")
    axes.set_xlabel("Points of accuracy on new groups, over head=empirical")
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--past", action="store_true")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--sets", nargs="+", default=[*EIGHT, *list(MOVING)[4:], *GROUPED[4:]])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    arguments = parser.parse_args()
    for wait in (False, True):  # first whatever no other copy is working on
        fits = {
            (name, seed): {method: measured(method, name, seed, arguments, wait=wait) for method in arguments.methods}
            for seed in arguments.seeds
            for name in arguments.sets
        }
    means = pd.DataFrame({key: figures(own) for key, own in fits.items()}).T.groupby(level=0, sort=False).mean()
    if arguments.plot:
        plot(means, arguments.plot)
    means.loc["Mean of the first eight"] = means[means.index.isin(EIGHT)].mean()
    kept = {
        name: ", ".join(own["grouped"]["kept"] for key, own in fits.items() if key[0] == name and "grouped" in own)
        for name in means.index
    }
    rows = ([name, *("" if np.isnan(v) else f"{v:.1f}" for v in row), kept[name]] for name, row in means.iterrows())
    print_table(["Accuracy, %", *means.columns, "Kept"], rows)
