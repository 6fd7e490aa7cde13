"""The dissertation's Gaussian mixture: Tables 5.4 to 5.6, the decision regions, and ReLU against tanh.

Classes 2 and 4 are rare, at 1.6% and 2.9%.
"""

from pathlib import Path

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from printing import print_table
from scipy.stats import norm
from trials import DEFAULT_HEAD, TEXT_HEAD, Result, in_a_row, run_seeds, scores, with_interval

from rs_lightning import Predictor
from rs_lightning.data.gmm import MEANS, VARIANCES

_SEEDS = 20
_HEADS = {  # by run directory: the title and the overrides. A published "C" takes C + 1 steps.
    "softmax": ("softmax", "head=softmax"),
    "steps2": ('"C = 1"', "C=2"),
    "steps5": ('"C = 4"', "C=5"),
    "steps9": ('"C = 8"', "C=9"),
    "steps17": ('"C = 16"', "C=17"),
    "empirical": ("empirical", "head=empirical"),
    "text": ("The text's algorithm", TEXT_HEAD),
    "default": ("Our default", DEFAULT_HEAD),
}
_PUBLISHED_RECALL = {  # Table 5.4
    "softmax": [0.999, 0.000, 0.969, 0.000, 0.999],
    "steps2": [0.996, 0.038, 0.955, 0.103, 0.997],
    "steps5": [0.987, 0.242, 0.900, 0.377, 0.989],
    "empirical": [0.886, 0.974, 0.865, 0.964, 0.922],
}
_PUBLISHED_PRECISION = {  # Table 5.5
    "softmax": [0.936, 0.000, 0.998, 0.000, 0.979],
    "steps2": [0.935, 0.209, 0.998, 0.401, 0.898],
    "steps5": [0.934, 0.279, 0.999, 0.385, 0.918],
    "empirical": [0.988, 0.289, 0.999, 0.380, 0.996],
}
_PUBLISHED_CONFUSION = {  # Table 5.4, in % of the test set, row by row
    "softmax": "30.253 0 .027 0 0/1.680 0 0 0 0/.328 0 32.206 0 .706/0 0 .033 0 3.207/0 0 .021 0 31.539",
    "steps2": "30.165 .101 .014 0 0/1.616 .063 0 0 0/.398 .114 31.739 .330 .659/0 0 .031 .333 2.875/"
    "0 0 .012 .082 31.466",
    "steps5": "29.897 .374 .009 0 0/1.273 .406 .001 0 0/.658 .595 29.916 1.329 .743/0 0 .013 1.221 2.006/"
    "0 0 0 .340 31.220",
    "empirical": "26.842 3.438 0 0 0/.044 1.636 0 0 0/.075 1.841 28.737 2.540 .047/0 0 .027 3.122 .092/"
    "0 0 0 2.463 29.097",
}
_LEARNING_MIX = [0.2489, 0.0206, 0.2441, 0.2431, 0.2433]  # Table 5.6
_PUBLISHED_LEARNED = {
    "steps2": [0.2359, 0.0389, 0.2299, 0.2440, 0.2512],
    "steps5": [0.2441, 0.0254, 0.2286, 0.2478, 0.2541],
}
_REGIONS_MIX = [0.4466, 0.0227, 0.0302, 0.0417, 0.4589]


def reproduce_mixture(runs: Path, images: Path) -> None:
    results = {head: _train(runs, head) for head in _HEADS}
    print_recall_and_precision(results)
    print_confusions(results)
    print_learned_mix(runs)
    print_activations(runs)
    draw_regions(runs / "regions", images / "decision-regions.png")


def _train(runs: Path, head: str, *overrides: str, seeds: int = _SEEDS) -> list[Result]:
    return run_seeds(runs / head, ["experiment=dissertation_gmm", *_HEADS[head][1].split(), *overrides], seeds)


def _prior(head: str) -> str:
    """The published predictions are the backbone's own: π sits in the loss only."""
    return "trained" if head == "softmax" else "uniform"


def _with_mix(shares: list[float]) -> list[str]:
    return [f"data.profile={shares}", f"data.test_profile={shares}"]


def _bayes(points: np.ndarray, shares: list[float] | np.ndarray) -> np.ndarray:
    return np.argmax(norm.logpdf(points[:, None], MEANS, np.sqrt(VARIANCES)).sum(2) + np.log(shares), axis=1)


def print_recall_and_precision(results: dict[str, list[Result]]) -> None:
    recalls, precisions = [], []
    for head, runs in results.items():
        title, recall = _HEADS[head][0], scores(runs, _prior(head), "recall")
        published = _PUBLISHED_RECALL.get(head)
        distance = f"{np.abs(recall.mean(0) - published).max():.3f}" if published else ""
        balanced = with_interval(recall.mean(1), 3)
        recalls.append([title, in_a_row(published or [], 3), in_a_row(recall.mean(0), 3), distance, balanced])
        precision = np.nan_to_num(scores(runs, _prior(head), "precision")).mean(0)  # as published, 0 if undefined
        precisions.append([title, in_a_row(_PUBLISHED_PRECISION.get(head, []), 3), in_a_row(precision, 3)])

    samples = np.random.default_rng(0).normal(MEANS, np.sqrt(VARIANCES), (200_000, *MEANS.shape))
    for title, shares in [("Bayes, true mix", results["softmax"][0]["train_counts"]), ("Bayes, uniform", [1] * 5)]:
        recall = np.array([np.mean(_bayes(samples[:, k], shares) == k) for k in range(len(MEANS))])
        recalls.append([title, "", in_a_row(recall, 3), "", f"{recall.mean():.3f}"])
    print_table(["Head", "Table 5.4", "Ours", "Largest difference", "Our balanced accuracy"], recalls, title="Recall")
    print_table(["Head", "Table 5.5", "Ours"], precisions, title="Precision")


def print_confusions(results: dict[str, list[Result]]) -> None:
    rows = []
    for head, published in _PUBLISHED_CONFUSION.items():
        counts = scores(results[head], _prior(head), "confusion")
        percent = 100 * counts / counts.sum((1, 2), keepdims=True)
        for true, theirs in enumerate(published.split("/")):
            cells = [with_interval(cell, 2) if cell.any() else "0" for cell in percent[:, true].T]
            rows.append([_HEADS[head][0] if true == 0 else "", str(true + 1), theirs, *cells])
    header = ["Head", "True class", "Table 5.4", *(f"Ours: {k + 1}" for k in range(len(MEANS)))]
    print_table(header, rows, title="Confusion, % of the test set")


def print_learned_mix(runs: Path) -> None:
    rows = [["True shares", in_a_row(_LEARNING_MIX, 4), ""]]
    for head, published in _PUBLISHED_LEARNED.items():
        results = _train(runs / "learned", head, *_with_mix(_LEARNING_MIX), seeds=5)
        learned = np.mean([result["mean_batch_prior"] for result in results], axis=0)
        rows.append([_HEADS[head][0], in_a_row(published, 4), in_a_row(learned, 4)])
    print_table(["Head", "Table 5.6", "Ours"], rows, title="The learned mix")


def print_activations(runs: Path) -> None:
    rows = []
    for head in ("steps5", "text", "default", "empirical"):
        cells = []
        for results in (_train(runs, head), _train(runs / "relu", head, "backbone.activation=relu")):
            balanced = 100 * scores(results, "uniform", "balanced_accuracy")
            lost = sum(min(result["prior"]) < 1e-5 for result in results)
            cells += [with_interval(balanced), f"{balanced.min():.1f}", str(lost)]
        rows.append([_HEADS[head][0], *cells])
    header = ["Head", "tanh", "Worst seed", "Collapsed", "ReLU", "Worst seed", "Collapsed"]
    print_table(header, rows, title="Balanced accuracy, %, and the runs that end with a share of π₀ below 1e-5")


def draw_regions(runs: Path, path: Path) -> None:
    x, y = np.meshgrid(np.linspace(-28, 28, 400), np.linspace(-4, 6, 120))
    grid = np.column_stack([x.ravel(), y.ravel()])
    regions = {"Bayes, true mix": _bayes(grid, _REGIONS_MIX), "Bayes, uniform": _bayes(grid, [1] * 5)}
    for head, (title, _) in _HEADS.items():
        _train(runs, head, *_with_mix(_REGIONS_MIX), seeds=1)
        regions[title] = Predictor.load(runs / head / "0").predict_proba(grid, prior=_prior(head)).argmax(1)

    stream = np.random.default_rng(0)
    labels = stream.choice(len(MEANS), 700, p=np.divide(_REGIONS_MIX, sum(_REGIONS_MIX)))
    points = stream.normal(MEANS[labels], np.sqrt(VARIANCES[labels]))
    colours = {"cmap": ListedColormap(["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"]), "vmin": 0, "vmax": 4}
    figure = Figure(figsize=(9, 8), layout="constrained")
    for axes, (title, classes) in zip(
        figure.subplots(5, 2, sharex=True, sharey=True).flat, regions.items(), strict=True
    ):
        axes.imshow(
            classes.reshape(x.shape),
            extent=(-28, 28, -4, 6),
            origin="lower",
            aspect="auto",
            alpha=0.3,
            interpolation="nearest",
            **colours,
        )
        axes.scatter(*points.T, c=labels, s=3, linewidths=0, antialiased=False, **colours)
        axes.set(title=title, xlim=(-28, 28), ylim=(-4, 6))
    figure.savefig(path, dpi=90)
