"""What the probabilities are worth: how they rank each class, and whether they come true."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from rs_lightning.display.figures import PRIOR_COLOURS, plot_label
from rs_lightning.display.score_tables import rate
from rs_lightning.metrics.final import Scorer
from rs_lightning.metrics.reliability import Bins
from rs_lightning.numerics.intervals import rate_interval
from rs_lightning.vocabulary import rarer_class

_MOST_PANELS = 9
_STYLES = (("o", 10, "-"), ("s", 5, "--"))  # each prior's marker, its size and its line: both show where they coincide
_UNIT_RANGE = (-0.03, 1.03)
_LOWEST_DECADES = (-6, -3)  # a log axis starts between these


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
    """On a log scale, of the rarer of two classes, or of each band of many. Many also get their likeliest class's."""
    counts, bands = result["train_counts"], scorers["trained"].reliability.bands
    many = len(counts) > 2
    shown = [band for band, members in enumerate(bands) if many or rarer_class(counts) in members]
    figure = Figure(figsize=(11.5, 11.5) if many else (6.8, 6.8), layout="constrained")
    panels = figure.subfigures(1 + many, 1 + many, squeeze=False).ravel()
    for panel, band in zip(panels, shown, strict=False):
        bins = {prior: scorer.reliability.of_band(band) for prior, scorer in scorers.items()}
        counted = "rows" if len(bands[band]) == 1 else "rows × classes"
        _draw_bins(panel, bins, _band_title(result, bands[band]), counted, _lowest_shown(bins))
    if many:
        bins = {prior: scorer.reliability.of_likeliest() for prior, scorer in scorers.items()}
        _draw_bins(panels[-1], bins, "each row's likeliest class", "rows", 0)
    figure.suptitle("Reliability on the test set")
    caution = "A prior can be on the diagonal only if the test set has its class mix."
    legend = figure.axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=4, fontsize=9, title=caution, title_fontsize=9)
    return figure


def _band_title(result: Mapping[str, Any], members: np.ndarray) -> str:
    if len(members) == 1:
        return f"class {plot_label(result['classes'][members[0]])}"
    sizes = np.array(result["train_counts"])[members]
    extent = f"{sizes.min():,}" + f" to {sizes.max():,}" * bool(np.ptp(sizes))
    return f"{len(members):,} classes with {extent} training rows"


def _lowest_shown(bins: Mapping[str, Bins]) -> float:
    """A power of ten below every share that the rows can show, and no lower than the probabilities need."""
    values = np.concatenate([np.r_[own.probability, own.came_true / own.rows] for own in bins.values()])
    least = max(values[values > 0].min(initial=1), 0.1 / (1 + bins["trained"].rows.sum()))
    return 10 ** np.clip(np.floor(np.log10(least)), *_LOWEST_DECADES)


def _draw_bins(panel: SubFigure, bins: Mapping[str, Bins], title: str, counted: str, lowest: float) -> None:
    """The axes are logarithmic if `lowest` is above 0, and smaller values are drawn at it."""
    above, below = panel.subplots(2, 1, sharex=True, height_ratios=(4, 1))
    above.plot((lowest, 1), (lowest, 1), ":", color="grey", label="calibrated")
    above.plot([], [], "v", color="grey", label="none came true")
    for prior, own in bins.items():
        given, share, colour = own.probability.clip(lowest), own.came_true / own.rows, PRIOR_COLOURS[prior]
        # A log scale has no zero, and a line down to its edge would look like a finding.
        none = (share == 0) & (lowest > 0)
        above.plot(given[none], np.full(none.sum(), lowest), "v", color=colour)
        above.plot(given, np.where(none, np.nan, share.clip(lowest)), "o-", color=colour, label=f"{prior} prior")
        low, high = rate_interval(own.came_true, own.rows, own.effective)
        above.vlines(given, low.clip(lowest), high.clip(lowest), color=colour, alpha=0.5)
        below.plot(given, own.rows, "o-", color=colour)
    scale, limits = ("log", (lowest / 1.5, 1.5)) if lowest else ("linear", _UNIT_RANGE)
    above.set(xscale=scale, yscale=scale, xlim=limits, ylim=limits)
    above.set(title=title, ylabel="share that came true, with its 95% interval")
    most = max(own.rows.max(initial=1) for own in bins.values())
    below.set(xlabel="probability given", ylabel=counted, yscale="log", ylim=(0.5, 4 * most))
    for axis in (above.xaxis, above.yaxis):
        axis.set_major_formatter(lambda share, _: f"{100 * share:g}%" + "\nor less" * bool(0 < share < 1.1 * lowest))
    for axes in (above, below):
        axes.grid(alpha=0.3)
