"""The default table recipe beside boosted trees, on the same splits and one core.

    python benchmarks/tables.py FOLDER --work SCRATCH

FOLDER holds CSV files whose classes are in the column `label`. CatBoost must be installed. Finished fits are kept in
SCRATCH, so a stopped benchmark goes on.

Duplicate rows and classes under ten rows are dropped, and a stratified third is tested. The bank table is without
`duration`. Balanced accuracy is taken after dividing each method's probabilities by the training shares, and times
leave out the imports. scikit-learn runs at its defaults, and CatBoost grows 600 trees at 0.06, stopping early on a
seventh of the rows.
"""

import argparse
import json
import multiprocessing
import resource
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from printing import print_table
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score, balanced_accuracy_score
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

import rs_lightning.run.pipeline  # noqa: F401  (imports are not timed)
from rs_lightning import Predictor
from rs_lightning.commands.train import main

SEEDS = (0, 1, 2)
FEWEST_ROWS = 10


def split(path, seed):
    """A stratified third is the test set. Duplicates would reward learning by heart."""
    table = pd.read_csv(path).drop_duplicates()
    table = table[table.groupby("label").label.transform("size") >= FEWEST_ROWS]
    table = table.assign(label=pd.factorize(table.label, sort=True)[0])
    texts = table.select_dtypes(exclude="number").columns
    table[texts] = table[texts].fillna("").astype("category")
    return train_test_split(table, test_size=1 / 3, stratify=table.label, random_state=seed)


def ours(train, test, seed, folder):
    train.to_csv(folder / "train.csv", index=False)
    test.to_csv(folder / "test.csv", index=False)
    data = ["data=table", f"data.path={folder / 'train.csv'}", f"data.test_path={folder / 'test.csv'}"]
    seeds = [f"seed={seed}", f"data_seed={seed}"]
    main([*data, "data.label=label", *seeds, "plots=false", f"hydra.run.dir={folder / 'run'}"])
    return Predictor.load(folder / "run").predict_proba(folder / "test.csv")


def boosting(train, test, seed, folder):
    model = HistGradientBoostingClassifier(random_state=seed).fit(train.drop(columns="label"), train.label)
    return model.predict_proba(test.drop(columns="label"))


def catboost(train, test, seed, folder):
    from catboost import CatBoostClassifier

    fit, stop = train_test_split(train, test_size=1 / 7, stratify=train.label, random_state=seed)
    categories = list(train.select_dtypes("category"))
    quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
    model = CatBoostClassifier(600, 0.06, cat_features=categories, early_stopping_rounds=50, random_seed=seed, **quiet)
    model.fit(fit.drop(columns="label"), fit.label, eval_set=(stop.drop(columns="label"), stop.label))
    return model.predict_proba(test.drop(columns="label"))


METHODS = {"default": ours, "boosting": boosting, "catboost": catboost}


def measure(method, path, seed, folder):
    train, test = split(path, seed)
    torch.set_num_threads(1)
    start = time.process_time()
    with (folder / "log").open("w") as log, redirect_stdout(log), redirect_stderr(log), threadpool_limits(1):
        chances = METHODS[method](train, test, seed, folder)
    seconds = time.process_time() - start
    shares, labels = np.bincount(train.label) / len(train), test.label.to_numpy()
    scored = [shares.argmin()] if len(shares) == 2 else range(len(shares))
    scores = {
        "PR-AUC, %": 100 * np.mean([average_precision_score(labels == k, chances[:, k]) for k in scored]),
        "Balanced accuracy, %": 100 * balanced_accuracy_score(labels, (chances / shares).argmax(1)),
        "NLL": -np.log(chances[np.arange(len(labels)), labels].clip(1e-15)).mean(),
        "CPU seconds": seconds,
        "Peak memory, MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
    }
    (folder / "scores.json").write_text(json.dumps({name: float(value) for name, value in scores.items()}))


def measured(method, path, seed, work):
    """Each fit is forked, so that it pays for no import and has a peak memory of its own."""
    folder = work / method / f"{path.stem}-{seed}"
    if not (folder / "scores.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        process = multiprocessing.get_context("fork").Process(target=measure, args=(method, path, seed, folder))
        process.start()
        process.join()
    return {"method": method, "table": path.stem} | json.loads((folder / "scores.json").read_text())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    arguments = parser.parse_args()
    paths, methods = sorted(arguments.folder.glob("*.csv")), arguments.methods
    fits = pd.DataFrame(measured(m, path, seed, arguments.work) for seed in SEEDS for path in paths for m in methods)
    for score in fits.columns[2:]:
        means = fits.pivot_table(score, "table", "method")[methods]
        means.loc["Mean"] = means.mean()
        rows = ([name, *(f"{value:.{3 if score == 'NLL' else 1}f}" for value in row)] for name, row in means.iterrows())
        print_table([score, *methods], rows)
