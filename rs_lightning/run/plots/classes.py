"""What each class is taken for, and its precision and recall."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rs_lightning.display.figures import PRIOR_COLOURS, plot_label

_MOST_NAMED = 100
_MOST_WITH_COUNTS = 12
_MOST_SLANTED = 20
_INCHES_PER_NAME = 0.14
_INCHES_PER_LETTER = 0.07


def draw_confusion(result: Mapping[str, Any]) -> Figure:
    """Classes that are too many to name are joined into bands by their size."""
    classes, test = result["classes"], result["test"]
    named, size = len(classes) <= _MOST_NAMED, min(len(classes), _MOST_NAMED)
    place = np.arange(size) if named else _by_size(result).argsort() * size // len(classes)
    side = max(4.2, _INCHES_PER_NAME * size) + _room_for(classes) if named else 5
    figure = Figure(figsize=((side + 0.6) * len(test) + 1, side + 0.8), layout="constrained")
    panels = figure.subplots(1, len(test), squeeze=False)[0]
    for axes, (prior, scores) in zip(panels, test.items(), strict=True):
        labels, predicted, rows = np.array(scores["confusion_cells"], dtype=int).reshape(-1, 3).T
        counts = np.zeros((size, size), dtype=int)
        np.add.at(counts, (place[labels], place[predicted]), rows)
        shares = counts / counts.sum(1, keepdims=True).clip(1)
        # With a fixed aspect the layout misjudges the panel's size, and clips its title.
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
        axes.set(title=f"{prior} prior", xlabel="predicted class", ylabel="true class")
        if named:
            _name_ticks(axes.xaxis, classes)
            _name_ticks(axes.yaxis, classes)
        else:
            image.set_extent((0, len(classes), len(classes), 0))
        _write_counts(axes, counts, shares)
    if not named:
        figure.suptitle(f"{len(classes):,} classes in {size} bands, from the most training examples to the fewest")
    figure.colorbar(image, ax=panels, label="share of the true class", shrink=0.8, aspect=6 * side)
    return figure


def draw_precision_and_recall(result: Mapping[str, Any]) -> Figure:
    order, classes = _by_size(result), result["classes"]
    named = len(order) <= _MOST_NAMED
    size = (max(9, 1 + 1.3 * _INCHES_PER_NAME * len(order)), 5.5 + _room_for(classes)) if named else (9, 6)
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(2, 1, sharex=True)
    for axes, metric in zip(panels, ("recall", "precision"), strict=True):
        for shift, (prior, scores) in zip((-0.2, 0.2), result["test"].items(), strict=False):
            places, values = np.arange(len(order)) + shift, np.array(scores[metric], dtype=float)[order]
            style: dict[str, Any] = {"color": PRIOR_COLOURS[prior], "label": f"{prior} prior"}
            if named:
                axes.bar(places, values, 0.4, **style)
                low, high = np.array(scores[f"{metric}_interval"], dtype=float)[order].T
                axes.vlines(places, low, high, color="#333333", linewidth=0.7)
            else:
                axes.plot(places, values, ".", alpha=0.5, markersize=3, **style)
        axes.set(ylabel=metric + ", with its 95% interval" * named, ylim=(-0.02, 1.02), axisbelow=True)
        axes.set_xlim(-0.7, len(order) - 0.3)
        axes.grid(axis="y", alpha=0.3)
    if named:
        _name_ticks(panels[1].xaxis, [classes[index] for index in order])
    panels[1].set_xlabel("class, from the most training examples to the fewest")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def _by_size(result: Mapping[str, Any]) -> np.ndarray:
    return np.argsort(-np.array(result["train_counts"]), kind="stable")


def _room_for(names: list[str]) -> float:
    return _INCHES_PER_LETTER * max(len(plot_label(name)) for name in names)


def _name_ticks(axis: Any, names: list[str]) -> None:
    labels, many = [plot_label(name) for name in names], len(names) > _MOST_SLANTED
    style: dict[str, Any] = {"fontsize": 8} if many else {}
    if axis.axis_name == "x" and len(labels) * max(map(len, labels)) > 40:
        style |= {"rotation": 90} if many else {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axis.set_ticks(range(len(labels)), labels, **style)


def _write_counts(axes: Axes, counts: np.ndarray, shares: np.ndarray) -> None:
    for row, column in np.argwhere(counts) if len(counts) <= _MOST_WITH_COUNTS else ():
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, size=8)
