"""Each test group's estimated class mix against its true one."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from torch import Tensor

from rs_lightning.display.figures import plot_label

_MOST_PANELS, _COLUMNS, _MOST_POINTS = 6, 3, 1000


def draw_group_mixes(mixes: Mapping[str, Tensor], classes: Sequence[str], counts: np.ndarray) -> Figure:
    """`mixes` has the `true` ones, and each model's mean probabilities. The classes that vary most get a panel."""
    every = math.ceil(len(mixes["true"]) / _MOST_POINTS)
    true, estimates = mixes["true"][::every], {name: each[::every] for name, each in mixes.items() if name != "true"}
    varying = true.std(0, correction=0).argsort(descending=True, stable=True)[:_MOST_PANELS]
    shown = [int(counts.argmin())] if len(classes) == 2 else sorted(varying.tolist())
    rows, columns = math.ceil(len(shown) / _COLUMNS), min(len(shown), _COLUMNS)
    figure = Figure(figsize=(1.5 + 3.4 * columns, 1 + 3.4 * rows), layout="constrained")
    for place, k in enumerate(shown, 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.axline((0, 0), slope=1, color="0.6", linewidth=1)
        for name, estimated in estimates.items():
            label, colour = ("plain model", "0.55") if name == "plain" else ("kept model", "#0072B2")
            axes.scatter(true[:, k], estimated[:, k], s=14, color=colour, alpha=0.7, linewidths=0, label=label)
        top = 1.05 * max(0.01, *(each[:, k].max().item() for each in (true, *estimates.values())))
        limits = (-0.03 * top, top)
        axes.set(title=f"class {plot_label(classes[k])}", xlabel="true share", ylabel="estimated share")
        axes.set(xlim=limits, ylim=limits)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
    figure.suptitle("The class mix of each test group")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure
