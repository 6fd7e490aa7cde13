"""What the probabilities are worth: how they rank each class, and whether they come true."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rs_lightning.display.figures import PRIOR_COLOURS, plot_label
from rs_lightning.display.score_tables import rate
from rs_lightning.metrics.final import Scorer
from rs_lightning.metrics.tallies import reliability
from rs_lightning.numerics.intervals import rate_interval
from rs_lightning.vocabulary import rarer_class

_MOST_PANELS = 9
_STYLES = (("o", 10, "-"), ("s", 5, "--"))  # each prior's marker, its size and its line: both show where they coincide
_UNIT_RANGE = (-0.03, 1.03)


def draw_pr_curves(result: Mapping[str, Any], scorers: Mapping[str, Scorer]) -> Figure | None:
    """A panel for the rarer of two classes, or for some of many, from large to small. None if none was tested."""
    counts, support = result["train_counts"], result["test"]["trained"]["support"]
    wanted = [rarer_class(counts)] if len(counts) == 2 else sorted(range(len(counts)), key=lambda k: -counts[k])
    if not (tested := [index for index in wanted if support[index]]):
        return None
    shown = [tested[round(place)] for place in np.linspace(0, len(tested) - 1, min(len(tested), _MOST_PANELS))]
    columns = 2 if len(shown) == 4 else min(len(shown), 3)
    rows = math.ceil(len(shown) / columns)
    figure = Figure(figsize=(max(3.6 * columns, 6.5), max(3 * rows, 4.2) + 1), layout="constrained")
    for place, index in enumerate(shown, 1):
        axes = figure.add_subplot(rows, columns, place)
        _draw_pr_curve(axes, index, result, scorers)
    chosen = f", for {len(shown)} of {len(counts):,} classes" if len(counts) > _MOST_PANELS else ""
    figure.suptitle(f"Precision and recall on the test set at every cut{chosen}")
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=3, fontsize=9)
    return figure


def _draw_pr_curve(axes: Axes, index: int, result: Mapping[str, Any], scorers: Mapping[str, Scorer]) -> None:
    trained = result["test"]["trained"]
    for (prior, scores), (marker, size, dashes) in zip(result["test"].items(), _STYLES, strict=False):
        precision, recall = scorers[prior].curves[index].precision_and_recall()
        steps, colour = (np.r_[0, recall], np.r_[precision[0], precision]), PRIOR_COLOURS[prior]
        axes.step(*steps, dashes, color=colour, linewidth=1.2, label=f"{prior} prior")
        point = scores["recall"][index], scores["precision"][index] or 0
        axes.plot(*point, marker, color=colour, ms=size, mec="black", zorder=3, label=f"decisions under {prior}")
        if scores["precision"][index] is None:
            axes.annotate("never predicted", point, (7, 5), textcoords="offset points", fontsize=8)
    rows = trained["support"][index]
    axes.axhline(rows / sum(trained["support"]), color="grey", linestyle=":", label="base rate")
    details = f"average precision {rate(trained['average_precision'][index])}, {rows:,} row{'s' * (rows > 1)}"
    axes.set_title(f"class {plot_label(result['classes'][index])}\n{details}", fontsize=10)
    axes.set(xlabel="recall", ylabel="precision", xlim=_UNIT_RANGE, ylim=_UNIT_RANGE)
    axes.grid(alpha=0.3)


def draw_reliability(result: Mapping[str, Any], scorers: Mapping[str, Scorer]) -> Figure:
    """Of the rarer of two classes, which is seldom the likeliest, and otherwise of each row's likeliest class."""
    rarer = rarer_class(result["train_counts"]) if len(result["classes"]) == 2 else None
    subject = "the likeliest class" if rarer is None else f"class {plot_label(result['classes'][rarer])}"
    figure = Figure(figsize=(6.5, 6.5), layout="constrained")
    above, below = figure.subplots(2, 1, sharex=True, height_ratios=(3, 1))
    above.plot((0, 1), (0, 1), ":", color="grey", label="calibrated")
    for prior, scorer in scorers.items():
        bins = scorer.tallies["per_confidence"] if rarer is None else scorer.per_probability[rarer]
        probability, right, rows = (values.numpy() for values in reliability(bins))
        above.plot(probability, right / rows, "o-", color=PRIOR_COLOURS[prior], label=f"{prior} prior")
        above.vlines(probability, *rate_interval(right, rows), color=PRIOR_COLOURS[prior], alpha=0.5)
        below.plot(probability, rows, "o-", color=PRIOR_COLOURS[prior])
    above.set(title="Reliability on the test set", ylabel="share of that class, with its 95% interval")
    above.set_ylim(_UNIT_RANGE)
    below.set(xlabel=f"probability of {subject}", ylabel="rows", xlim=_UNIT_RANGE)
    below.set(ylim=(0.5, 3 * max(1, sum(result["test"]["trained"]["support"]))), yscale="log")
    figure.legend(loc="outside lower center", ncols=3, fontsize=9)
    for axes in (above, below):
        axes.grid(alpha=0.3)
    return figure
