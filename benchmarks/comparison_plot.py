"""The comparison's picture: each method's gain over the empirical head."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from trials import interval

_STYLES = [("#999999", "x"), ("#E69F00", "s"), ("#009E73", "D"), ("#0072B2", "o")]


def draw_gains(panels: dict[str, dict[str, dict[str, np.ndarray]]], path: Path) -> None:
    """`panels` holds each seed's gain, by panel, setting and method."""
    figure = Figure(figsize=(8.5, 5.2), layout="constrained")
    rows = figure.subplots(len(panels), sharex=True, height_ratios=[len(panel) for panel in panels.values()])
    for axes, (title, panel) in zip(rows, panels.items(), strict=True):
        methods = list(next(iter(panel.values())))
        places = np.arange(len(panel))
        for method, offset, (colour, marker) in zip(methods, np.linspace(-0.3, 0.3, 4), _STYLES, strict=True):
            means, halves = np.transpose([interval(gains[method]) for gains in panel.values()])
            axes.errorbar(means, places + offset, xerr=halves, fmt=marker, color=colour, ms=5, lw=1.2, label=method)
        for place in places[::2]:
            axes.axhspan(place - 0.5, place + 0.5, color="#f2f2f2", zorder=0)
        axes.axvline(0, color="black", lw=0.8, zorder=1)
        axes.set_yticks(places, list(panel))
        axes.set_ylim(len(panel) - 0.5, -0.5)
        axes.set_title(title, loc="left", fontweight="bold", fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
    rows[-1].set_xlabel("Balanced accuracy minus the empirical head's, in points (95% intervals over paired seeds)")
    figure.legend(*rows[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)
