"""The recipes for frozen features, Shuttle and long-tailed images, through rs-train. Each case prints a table.

    python benchmarks/recipes.py text --data FOLDER

FOLDER holds r52_train.csv, r52_test.csv, text/trec50.csv and text/banking77.csv (with the columns `label` and `text`,
and `split` in the last), shuttle.csv (label `Class`) or cifar10.npz. Further arguments go to every run.

Scores are balanced test accuracy under the uniform prior.

- text trains a last layer on MiniLM. It is a cosine layer, which starts at the class means with the bias that its head
  needs, so the heads tie. For a logistic one, add backbone.l2=0.001 monitor=val/uniform/balanced_accuracy.
- images trains a logistic layer on resnet18.a1_in1k at 96 pixels.
- shuttle runs the table recipe on three splits. The comparison's lower figures come from a plain MLP that trains for
  five epochs, without compressing heavy tails or repeating rare rows.
- long_tail cuts the CIFAR-10 recipes down to the small CNN, 3,000 images and 30 epochs.
"""

import argparse
import io
import json
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from printing import print_table

from rs_lightning.commands.train import main

HEADS = ("responsible", "softmax")
QUIET = ("plots=false", "trainer.enable_progress_bar=false", "calibrate=false")  # heads by their own outputs


def train(run, *overrides):
    """Balanced test accuracy in %, under the uniform prior."""
    with redirect_stdout(io.StringIO()):
        main([*QUIET, *overrides, f"hydra.run.dir={run}"])
    return 100 * json.loads((run / "result.json").read_bytes())["test"]["uniform"]["balanced_accuracy"]


def print_heads(sets, seeds, scratch, heads=HEADS):
    """A seed sets the order of the batches and, unless the set's own options say otherwise, the splits."""

    def cell(name, head):
        runs = [[f"seed={seed}", f"data_seed={seed}", f"head={head}", *sets[name]] for seed in range(seeds)]
        scores = [train(Path(tempfile.mkdtemp(dir=scratch)), *run) for run in runs]
        return f"{np.mean(scores):.1f} ({', '.join(f'{score:.1f}' for score in scores)})"

    print_table(["Data", *heads], ([name, *(cell(name, head) for head in heads)] for name in sets))


def text(data, seeds, scratch, overrides):
    sets = {
        "TREC-50": [f"data.path={data}/text/trec50.csv"],
        "R52": [f"data.path={data}/r52_train.csv", f"data.test_path={data}/r52_test.csv"],
        "Banking77 at 50:1": [f"data.path={data}/text/banking77.csv", "data.split=split", "imbalance=50"],
    }
    print_heads(
        {name: ["data=text", "data.label=label", *own, *overrides] for name, own in sets.items()}, seeds, scratch
    )


def images(data, seeds, scratch, overrides):
    options = ["data=arrays", f"data.path={data}/cifar10.npz", "imbalance=100", "data_seed=0"]
    print_heads(
        {"CIFAR-10 at 100:1": [*options, "backbone=timm", "backbone.image_size=96", *overrides]}, seeds, scratch
    )


def shuttle(data, seeds, scratch, overrides):
    options = ["data=table", f"data.path={data}/shuttle.csv", "data.label=Class", *overrides]
    print_heads({"Shuttle": options}, seeds, scratch, heads=("responsible", "resampled"))


def long_tail(data, seeds, scratch, overrides):
    """The CIFAR-10-LT recipes, cut down for a CPU: the small CNN, 3,000 images and 30 epochs."""
    small = ["data=arrays", f"data.path={data}/cifar10.npz", "data.train_size=3000", "data.test_size=3000", *overrides]

    def scores(name, seed):
        first, options = scratch / f"{name}{seed}", [*small, f"seed={seed}"]
        yield train(first, f"experiment={name}", *options, "backbone=cnn", "epochs=30")
        yield train(first.with_suffix(".2"), "experiment=cifar10_lt_retrained", *options, f"backbone.run={first}")

    def row(name):
        means = np.mean([list(scores(name, seed)) for seed in range(seeds)], axis=0)
        return [f"`{name}`", *(f"{mean:.1f}" for mean in means)]

    print_table(["Recipe", "As trained", "Last layer retrained"], map(row, ("cifar10_lt", "cifar10_lt_mixed")))


if __name__ == "__main__":
    cases = {case.__name__: case for case in (text, images, shuttle, long_tail)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--data", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--seeds", type=int, default=3)
    arguments, overrides = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        cases[arguments.case](arguments.data.resolve(), arguments.seeds, Path(folder), overrides)
