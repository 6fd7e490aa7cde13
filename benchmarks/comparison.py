"""The responsible head against the usual remedies for imbalance, over paired seeds.

    python benchmarks/comparison.py --data FOLDER

FOLDER holds FashionMNIST/raw, cifar10.npz, shuttle.csv, r52_train.csv and r52_test.csv. An interrupted call resumes.

CIFAR-10 needs the `timm` extra, and its file has x_train, y_train, x_test and y_test. Shuttle's classes are in the
column `Class`, and R52's files have `label` and `text`. comparison_settings.py describes each setting.

No method is tuned: focal has β = 0.9999 and γ = 1, label counts add 10 samples of the overall mix, and the responsible
head has C = 4. Within a seed all methods share the data and initial weights. Beside balanced accuracy it prints every
interval, plain accuracy, NLL and R52's few-shot recall.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from comparison_plot import draw_gains
from comparison_settings import MOVING, SETTINGS, SHUFFLED
from printing import print_table
from trials import DEFAULT_HEAD, DETACHED, TEXT_HEAD, Result, parser, run, scores, with_interval

HEADS = {
    "softmax": "head=softmax",
    "weighted": "head=weighted",
    "focal": "head=focal",
    "resampled": "head=resampled data.batches=shuffled",  # it draws its own batches, from all sites and periods
    "empirical": "head=empirical",
    "batch_counts": "head=batch_counts",
    "default": DEFAULT_HEAD,
    "no_counts": DEFAULT_HEAD.replace("init=counts", "init=uniform"),
    "text": TEXT_HEAD,
}
METHODS = {
    "softmax": "Softmax, unadjusted",
    "posthoc": "Post-hoc adjustment",
    "weighted": "Class-weighted loss",
    "focal": "Class-balanced focal",
    "resampled": "Balanced sampling",
    "empirical": "Empirical head",
    "batch_counts": "Per-batch label counts",
    "default": "Responsible",
    "no_counts": "Responsible, no counts",
    "text": "Responsible, `memory=0`",
}
BASELINES = ("posthoc", "weighted", "focal", "resampled", "empirical", "batch_counts")
HEADLINE = ("softmax", "posthoc", "empirical", "batch_counts", "default")

Results = dict[str, dict[str, list[Result]]]  # by setting, method and seed


def train_setting(name: str, data: Path, runs: Path) -> dict[str, list[Result]]:
    setting = SETTINGS[name]
    heads = (HEADS | {"detached": f"{DEFAULT_HEAD} {DETACHED}"}) if name in MOVING else HEADS
    results: dict[str, list[Result]] = {head: [] for head in heads}
    for seed in range(setting.seeds):
        shared = [*setting.recipe.split(), *setting.locate(data, runs / "data", seed), f"seed={seed}"]
        for head, overrides in heads.items():
            results[head].append(run(runs / name / head / str(seed), [*shared, *overrides.split()]))
    # Post-hoc adjustment is the softmax head under another prior, and unadjusted softmax has only the one prior.
    unadjusted = [one | {"test": dict.fromkeys(one["test"], one["test"]["trained"])} for one in results["softmax"]]
    return results | {"posthoc": results["softmax"], "softmax": unadjusted}


def balanced_accuracy(results: list[Result]) -> np.ndarray:
    return 100 * scores(results, "uniform", "balanced_accuracy")


def plain_accuracy(results: list[Result]) -> np.ndarray:
    """Accuracy on data in the training mix, whatever the test set's."""
    counts = np.array([result["train_counts"] for result in results])
    return np.asarray(100 * np.average(scores(results, "trained", "recall"), axis=1, weights=counts))


def print_metric(title: str, results: Results, cell: Callable[[str, str], str]) -> None:
    rows = [[label, *(cell(setting, method) for setting in results)] for method, label in METHODS.items()]
    print_table(["Method", *(SETTINGS[setting].title for setting in results)], rows, title=title)


def print_tables(results: Results) -> None:
    balanced = {name: {method: balanced_accuracy(runs) for method, runs in by.items()} for name, by in results.items()}
    print_table(
        ["Setting", *(METHODS[method] for method in HEADLINE)],
        [[SETTINGS[name].title, *(f"{by[method].mean():.1f}" for method in HEADLINE)] for name, by in balanced.items()],
        title="Headline: balanced accuracy, %",
    )
    gains = []
    for name, by in balanced.items():
        best = max(BASELINES, key=lambda method: by[method].mean())
        pairs = [("default", "empirical"), ("no_counts", "empirical"), ("default", "batch_counts"), ("default", best)]
        differences = [with_interval(by[ours] - by[theirs], sign="+") for ours, theirs in pairs]
        gains.append([SETTINGS[name].title, *differences, METHODS[best]])
    header = [
        "Setting",
        "Responsible − empirical",
        "No counts − empirical",
        "Responsible − label counts",
        "Responsible − best",
        "Best baseline",
    ]
    print_table(header, gains, title="Paired differences in balanced accuracy, points")
    print_table(
        ["Setting", "Balanced accuracy, %", "Less the responsible head's", "Less per-batch label counts'"],
        [
            [SETTINGS[name].title, with_interval(by["detached"])]
            + [with_interval(by["detached"] - by[other], sign="+") for other in ("default", "batch_counts")]
            for name, by in balanced.items()
            if name in MOVING
        ],
        title="The responsible head without the gradient through π",
    )

    def nll(name: str, method: str) -> str:
        return with_interval(scores(results[name][method], SETTINGS[name].test_prior, "nll"), 3)

    print_metric("Balanced accuracy, %", results, lambda name, method: with_interval(balanced[name][method]))
    print_metric(
        "Plain accuracy, %", results, lambda name, method: with_interval(plain_accuracy(results[name][method]))
    )
    print_metric("NLL", results, nll)
    if "r52" in results:
        shots = [f"{shot}_shot_recall" for shot in ("many", "medium", "few")]
        rows = [
            [label, *(with_interval(100 * scores(results["r52"][method], "uniform", shot)) for shot in shots)]
            for method, label in METHODS.items()
        ]
        print_table(["Method", "Many-shot", "Medium-shot", "Few-shot"], rows, title="Recall on R52, %")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--data", type=Path, required=True, metavar="FOLDER")
    arguments.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    options = arguments.parse_args()
    results = {name: train_setting(name, options.data, options.runs) for name in options.settings}
    print_tables(results)
    if results.keys() == SETTINGS.keys():
        gains = {
            SETTINGS[name].title: {
                METHODS[method]: balanced_accuracy(by[method]) - balanced_accuracy(by["empirical"])
                for method in HEADLINE
                if method != "empirical"
            }
            for name, by in results.items()
        }
        groups = {"Shuffled batches": SHUFFLED, "A moving class mix": MOVING}
        panels = {title: {one.title: gains[one.title] for one in group.values()} for title, group in groups.items()}
        draw_gains(panels, options.images / "comparison.png")


if __name__ == "__main__":
    main()
