"""The default table recipe beside boosted trees, on the same splits and one core.

    python benchmarks/tables.py FOLDER --work SCRATCH [--rows 1200]
    python benchmarks/tables.py FOLDER --work SCRATCH --rows 600 --methods customers

FOLDER holds CSV files whose classes are in the column `label`. CatBoost must be installed. Finished fits are kept in
SCRATCH, so a stopped benchmark goes on.

Duplicate rows and classes under ten rows are dropped, and a stratified third is tested. The bank table is without
`duration`. Balanced accuracy is taken after dividing each method's probabilities by the training shares, and times
leave out the imports. scikit-learn runs at its defaults, and CatBoost grows 600 trees at 0.06, stopping early on a
seventh of the rows. `--rows` cuts the training rows, and leaves the test whole.

The rare classes are all but the largest. For each, our model is asked for a recall of 30, 50 and 80% of the test rows,
and its 95% interval should hold the recall that it then finds. `customers` makes each training row a customer with 20
near-equal rows, and asks whether the intervals of that run's own test hold the scores on the tested third.
"""

import argparse
import json
import multiprocessing
import resource
import time
from contextlib import redirect_stderr, redirect_stdout
from itertools import product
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

FEWEST_ROWS = 10
RECALLS, UNLIKELY, VISITS = (0.3, 0.5, 0.8), 0.02, 20
RATIOS = {
    "Rare rows under 2%, found over expected": ("found", "expected"),
    "Coverage": ("covered", "intervals"),
    "Width": ("widths", "intervals"),
}


def split(path, seed, rows):
    """A stratified third is the test set. Duplicates would reward learning by heart."""
    table = pd.read_csv(path).drop_duplicates()
    table = table[table.groupby("label").label.transform("size") >= FEWEST_ROWS]
    table = table.assign(label=pd.factorize(table.label, sort=True)[0])
    texts = table.select_dtypes(exclude="number").columns
    table[texts] = table[texts].fillna("").astype("category")
    train, test = train_test_split(table, test_size=1 / 3, stratify=table.label, random_state=seed)
    if rows and rows < len(train) - train.label.nunique():
        train = train_test_split(train, train_size=rows, stratify=train.label, random_state=seed)[0]
    return train, test[test.label.isin(train.label)]


def run(train, seed, folder, *settings):
    train.to_csv(folder / "train.csv", index=False)
    data = ["data=table", f"data.path={folder / 'train.csv'}", "data.label=label", *settings]
    main([*data, f"seed={seed}", f"data_seed={seed}", "plots=false", f"hydra.run.dir={folder / 'run'}"])
    return Predictor.load(folder / "run")


def ours(train, test, seed, folder):
    test.to_csv(folder / "test.csv", index=False)
    return run(train, seed, folder, f"data.test_path={folder / 'test.csv'}").predict_proba(folder / "test.csv")


def covered_recalls(train, test, folder):
    predictor, covered = Predictor.load(folder / "run"), []
    for label, wanted in product(train.label.value_counts().index[1:], RECALLS):
        goal = {"recall": {str(label): wanted}}
        low, high = predictor.cut(test, **goal).recall_interval
        found = (predictor.predict(test, **goal)[test.label == label] == str(label)).mean()
        covered.append((low <= found <= high, high - low))
    return covered


def covered_scores(train, test, seed, folder):
    visits = train.assign(customer=np.arange(len(train))).iloc[np.arange(len(train)).repeat(VISITS)]
    measures = [name for name in train.select_dtypes("float") if train[name].nunique() > VISITS]
    noise = np.random.default_rng(seed).normal(0, 0.001, (len(visits), len(measures)))
    visits[measures] = visits[measures] * (1 + noise)
    predictor, covered = run(visits, seed, folder, "data.split_by=customer"), []
    for prior, scores in json.loads((folder / "run/result.json").read_text())["test"].items():
        truth = predictor.score(test, test.label, prior)
        for name in ("recall", "precision"):
            pairs = zip(scores[f"{name}_interval"], truth[name], strict=True)
            covered += [(low <= value <= high, high - low) for (low, high), value in pairs if None not in (low, value)]
    return covered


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


def scored(method, train, test, seed, folder):
    if method == "customers":
        return tallied(covered_scores(train, test, seed, folder))
    start = time.process_time()
    chances = METHODS[method](train, test, seed, folder)
    seconds = time.process_time() - start
    names, counts = np.unique(train.label, return_counts=True)
    shares, labels = counts / len(train), names.searchsorted(test.label)
    ranked = [shares.argmin()] if len(shares) == 2 else range(len(shares))
    unlikely = (chances < UNLIKELY) & (np.arange(len(shares)) != shares.argmax())
    scores = {
        "PR-AUC, %": 100 * np.mean([average_precision_score(labels == k, chances[:, k]) for k in ranked]),
        "Balanced accuracy, %": 100 * balanced_accuracy_score(labels, (chances / shares).argmax(1)),
        "NLL": -np.log(chances[np.arange(len(labels)), labels].clip(1e-15)).mean(),
        "CPU seconds": seconds,
        "Peak memory, MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
        "found": unlikely[np.arange(len(labels)), labels].sum(),
        "expected": chances[unlikely].sum(),
    }
    return scores | tallied(covered_recalls(train, test, folder) if method == "default" else [])


def tallied(intervals):
    covered, widths = np.reshape(intervals, (-1, 2)).sum(0)
    return {"covered": covered, "widths": widths, "intervals": len(intervals)}


def measure(method, path, seed, rows, folder):
    torch.set_num_threads(1)
    with (folder / "log").open("w") as log, redirect_stdout(log), redirect_stderr(log), threadpool_limits(1):
        scores = scored(method, *split(path, seed, rows), seed, folder)
    (folder / "scores.json").write_text(json.dumps({name: float(value) for name, value in scores.items()}))


def measured(method, path, seed, arguments):
    """Each fit is forked, so that it pays for no import and has a peak memory of its own."""
    folder = arguments.work / method / f"{path.stem}-{arguments.rows or 'all'}-{seed}"
    if not (folder / "scores.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        work = (method, path, seed, arguments.rows, folder)
        (process := multiprocessing.get_context("fork").Process(target=measure, args=work)).start()
        process.join()
    return {"method": method, "table": path.stem} | json.loads((folder / "scores.json").read_text())


def show(title, table, form):
    print_table([title, *table.columns], ([name, *(f"{v:{form}}" for v in row)] for name, row in table.iterrows()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--methods", nargs="+", choices=[*METHODS, "customers"], default=list(METHODS))
    arguments = parser.parse_args()
    work = product(arguments.seeds, sorted(arguments.folder.glob("*.csv")), arguments.methods)
    fits = pd.DataFrame(measured(method, path, seed, arguments) for seed, path, method in work)
    for score in (name for name in fits.columns if name[0].isupper()):
        means = fits.pivot_table(score, "table", "method")
        means.loc["Mean"] = means.mean()
        show(score, means, ".3f" if score == "NLL" else ".1f")
    for title, (part, whole) in RATIOS.items():
        if whole in fits and len(own := fits[fits[whole] > 0]):
            sums = own.pivot_table([part, whole], "table", "method", "sum")
            sums.loc["Pooled"] = sums.sum()
            show(title, sums[part] / sums[whole], ".2f")
