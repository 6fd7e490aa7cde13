"""A run's plots. Each shows the `trained` and the `uniform` prior side by side."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from rs_lightning.data.source import Data
from rs_lightning.runs.assemble import Assembly
from rs_lightning.training.classifier import Classifier
from rs_lightning.training.history import Trace
from rs_lightning.training.monitor import draw_prior, plot_label, save_figure

_MOST_NAMED = 30
_MOST_WITH_COUNTS = 12
_MOST_POINTS = 3000
_GRID = 250


def save_plots(folder: Path, result: Mapping[str, Any], parts: Assembly, trace: Trace) -> dict[str, Path]:
    counts = np.array(result["train_counts"])
    figures = {
        "confusion": _confusion(result),
        "precision_recall": _precision_and_recall(result),
        "prior": draw_prior(trace, result["classes"], counts / counts.sum()),
    }
    if parts.data is not None and _is_planar(parts.data):
        figures["decision_regions"] = _decision_regions(parts.model, parts.data, list(result["test"]))
    return {name: save_figure(figure, folder / f"{name}.png") for name, figure in figures.items()}


def _is_planar(data: Data) -> bool:
    """Two numbers both as stored and as the backbone sees them. A table's category would widen into several."""
    example = data.test.inputs[torch.tensor([0])]
    return example.shape == (1, 2) and data.encoder.scale(example).shape == (1, 2)


def _name_ticks(axis: Any, names: list[str]) -> None:
    if len(names) <= _MOST_NAMED:
        slanted = axis.axis_name == "x" and sum(map(len, names)) > 40
        style = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
        axis.set_ticks(range(len(names)), [plot_label(name) for name in names], **style)


def _confusion(result: Mapping[str, Any]) -> Figure:
    classes, test = result["classes"], result["test"]
    figure = Figure(figsize=(5.5 * len(test) + 1, 5.5), layout="constrained")
    panels = figure.subplots(1, len(test), squeeze=False)[0]
    for axes, (prior, scores) in zip(panels, test.items(), strict=True):
        counts = np.array(scores["confusion"])
        shares = counts / counts.sum(1, keepdims=True).clip(1)
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set(title=f"{prior} prior", xlabel="predicted class", ylabel="true class")
        _name_ticks(axes.xaxis, classes)
        _name_ticks(axes.yaxis, classes)
        for row, column in np.argwhere(counts) if len(classes) <= _MOST_WITH_COUNTS else ():
            colour = "white" if shares[row, column] > 0.6 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, size=8)
    figure.colorbar(image, ax=panels, label="share of the true class", shrink=0.8)
    return figure


def _precision_and_recall(result: Mapping[str, Any]) -> Figure:
    order = np.argsort(-np.array(result["train_counts"]), kind="stable")
    figure = Figure(figsize=(9, 6), layout="constrained")
    panels = figure.subplots(2, 1, sharex=True)
    for axes, metric in zip(panels, ("recall", "precision"), strict=True):
        for shift, (prior, scores) in zip((-0.2, 0.2), result["test"].items(), strict=False):
            places, values = np.arange(len(order)) + shift, np.array(scores[metric], dtype=float)[order]
            if len(order) <= _MOST_NAMED:
                axes.bar(places, values, 0.4, label=f"{prior} prior")
            else:
                axes.plot(places, values, ".", alpha=0.7, label=f"{prior} prior")
        axes.set(ylabel=metric, ylim=(-0.02, 1.02), axisbelow=True)
        axes.grid(axis="y", alpha=0.3)
    _name_ticks(panels[1].xaxis, [result["classes"][index] for index in order])
    panels[1].set_xlabel("class, from the most training examples to the fewest")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


@torch.no_grad()
def _decision_regions(model: Classifier, data: Data, priors: list[str]) -> Figure:
    shown = torch.arange(0, len(data.test), max(1, len(data.test) // _MOST_POINTS))
    points, labels = data.test.inputs[shown].float(), data.test.labels[shown]
    margin = 0.05 * (points.amax(0) - points.amin(0)).clamp_min(1e-6)
    (left, bottom), (right, top) = (points.amin(0) - margin).tolist(), (points.amax(0) + margin).tolist()
    grid = torch.cartesian_prod(torch.linspace(bottom, top, _GRID), torch.linspace(left, right, _GRID)).flip(1)
    count = len(data.classes)
    colours = colormaps["tab10"](range(count)) if count <= 10 else colormaps["turbo"](np.linspace(0, 1, count))
    figure = Figure(figsize=(9, 3.2 * len(priors)), layout="constrained")
    for axes, prior in zip(figure.subplots(len(priors), 1, squeeze=False)[:, 0], priors, strict=True):
        chosen = torch.cat([model(data.encoder.scale(block), prior=prior).argmax(1) for block in grid.split(4096)])
        regions = colours[chosen.view(_GRID, _GRID).numpy()]
        axes.imshow(regions, extent=(left, right, bottom, top), origin="lower", aspect="auto", alpha=0.25)
        axes.scatter(*points.T.numpy(), c=colours[labels.numpy()], s=5, linewidths=0)
        axes.set(title=f"Decisions under the {prior} prior, and test points", xlabel="input 1", ylabel="input 2")
    if count <= _MOST_NAMED:
        patches = [Patch(color=colour) for colour in colours]
        figure.legend(patches, map(plot_label, data.classes), loc="outside right center", title="class")
    return figure
