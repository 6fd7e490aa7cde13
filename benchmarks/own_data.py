"""From files to a model and its predictions, through the installed commands. Each case prints a Markdown table.

    python benchmarks/own_data.py shuttle --data FOLDER

FOLDER holds shuttle.csv (label `Class`), r52_train.csv and r52_test.csv (`label`, `text`), or cifar10.npz.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from printing import print_table

SEEDS = (0, 1, 2)


def command(name, *arguments):
    """Run rs-train or rs-predict, and return its seconds and its peak memory in MB."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        program = Path(sys.executable).with_name(name)
        process = subprocess.Popen([program, *map(str, arguments)], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read())
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def train(scratch, *overrides):
    run = Path(tempfile.mkdtemp(dir=scratch))
    seconds, _ = command("rs-train", *overrides, f"hydra.run.dir={run}")
    return run, json.loads((run / "result.json").read_bytes()), seconds


def balanced(result, prior="uniform"):
    return result["test"][prior]["balanced_accuracy"]


def shuttle(data, scratch):
    """scikit-learn gets the same splits and preprocessing, and its settings are chosen on the validation split."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import accuracy_score, balanced_accuracy_score

    from rs_lightning.data.splits import SplitPlan, split_source
    from rs_lightning.data.table_source import read_table

    rivals = {
        "scikit-learn, class-weighted logistic regression": [
            LogisticRegression(C=c, class_weight="balanced", max_iter=1000) for c in (0.1, 1, 10)
        ],
        "scikit-learn, class-weighted gradient boosting": [
            HistGradientBoostingClassifier(class_weight="balanced", l2_regularization=l2, random_state=0)
            for l2 in (0, 1, 10)
        ],
    }
    found = {name: [] for name in ("`rs-train`, default recipe, `uniform` prior", *rivals)}
    ours = next(iter(found.values()))
    path = data / "shuttle.csv"
    for seed in SEEDS:
        options = ["data=table", f"data.path={path}", "data.label=Class", f"seed={seed}", f"data_seed={seed}"]
        _, result, seconds = train(scratch, *options)
        ours.append((balanced(result), result["test"]["uniform"]["accuracy"], seconds))
        splits = split_source(read_table(str(path), "Class"), SplitPlan(), None, seed)
        fit, val, test = (
            (s.inputs.double().numpy(), s.labels.numpy()) for s in (splits.train, splits.val, splits.test)
        )
        for name, models in rivals.items():
            start = time.perf_counter()
            scores = [balanced_accuracy_score(val[1], model.fit(*fit).predict(val[0])) for model in models]
            seconds = time.perf_counter() - start
            predicted = models[np.argmax(scores)].predict(test[0])
            found[name].append(
                (balanced_accuracy_score(test[1], predicted), accuracy_score(test[1], predicted), seconds)
            )
    rows = []
    for name, runs in found.items():
        mean, each = np.mean(runs, axis=0), ", ".join(f"{run[0]:.3f}" for run in runs)
        rows.append([name, f"{mean[0]:.3f} ({each})", f"{mean[1]:.4f}", f"{mean[2]:.0f}"])
    print_table(["Model", "Balanced accuracy (each seed)", "Accuracy", "Seconds"], rows)


def print_runs(scratch, runs):
    rows = []
    for name, options in runs.items():
        _, result, seconds = train(scratch, *options)
        scores = [f"{balanced(result, prior):.3f}" for prior in ("trained", "uniform")]
        rows.append([name, f"{sum(result['train_counts']):,}", *scores, f"{seconds:.0f}"])
    print_table(["Run", "Training examples", "Balanced accuracy, `trained`", "`uniform`", "Seconds"], rows)


def r52(data, scratch):
    """The first run also computes the features, unless an earlier one has."""
    options = [
        "data=text",
        f"data.path={data}/r52_train.csv",
        f"data.test_path={data}/r52_test.csv",
        "data.label=label",
    ]
    heads = ("responsible", "empirical", "softmax")
    print_runs(scratch, {f"R52, MiniLM, `head={head}`": [*options, f"head={head}"] for head in heads})


def cifar10(data, scratch):
    """The folder has the first 500 down to 5 training images of the classes, and 100 test images of each."""
    from PIL import Image

    arrays = dict(np.load(data / "cifar10.npz"))
    for split, counts in (("train", 500 * 100 ** -np.linspace(0, 1, 10)), ("test", [100] * 10)):
        for label, count in enumerate(counts):
            (folder := scratch / "images" / split / str(label)).mkdir(parents=True)
            for index in np.flatnonzero(arrays[f"y_{split}"] == label)[: round(count)]:
                Image.fromarray(arrays[f"x_{split}"][index]).save(folder / f"{index}.png")
    frozen, folder = ["backbone=timm", "backbone.image_size=96"], ["data=folder", f"data.path={scratch}/images"]
    runs = {
        "CIFAR-10, `arrays`, ResNet-18": ["data=arrays", f"data.path={data}/cifar10.npz", "imbalance=100", *frozen],
        "CIFAR-10, `folder`, ResNet-18": [*folder, *frozen],
        "CIFAR-10, `folder`, `cnn` from scratch": [*folder, "data.image_size=32", "epochs=40"],
    }
    print_runs(scratch, runs)


def streaming(data, scratch):
    """The input is Shuttle's rows, over and over."""
    run, _, _ = train(scratch, "data=table", f"data.path={data}/shuttle.csv", "data.label=Class", "epochs=1")
    header, *lines = (data / "shuttle.csv").read_text().splitlines(keepends=True)
    block, rows = "".join(lines[:50_000]), []
    for count, prior in (
        (100_000, "trained"),
        (1_000_000, "trained"),
        (1_000_000, "estimate"),
        (10_000_000, "trained"),
    ):
        with (scratch / "rows.csv").open("w") as file:
            file.writelines([header, *[block] * (count // 50_000)])
        seconds, memory = command("rs-predict", run, scratch / "rows.csv", "-o", scratch / "out.csv", "--prior", prior)
        rows.append([f"{count:,}", f"`{prior}`", f"{seconds:.0f}", f"{memory:,.0f}"])
    print_table(["Rows", "Prior", "Seconds", "Peak memory, MB"], rows)


if __name__ == "__main__":
    cases = {case.__name__: case for case in (shuttle, r52, cifar10, streaming)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--data", type=Path, required=True, metavar="FOLDER")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        cases[arguments.case](arguments.data.resolve(), Path(scratch))
