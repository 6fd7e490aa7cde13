"""Figures that set the heads side by side: each class's recall, and the paired differences."""

import math
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rs_lightning.display.figures import short_label
from rs_lightning.display.terminal import printable
from rs_lightning.report.curves import MAX_LINES, MAX_PANELS
from rs_lightning.report.naming import METRICS, describe, head_label, scale
from rs_lightning.report.per_class import BANDS, MAX_CLASSES, classes_by_size
from rs_lightning.report.replicates import interval
from rs_lightning.report.styles import TEXT_STYLE, head_styles
from rs_lightning.report.sweep import Setting, Sweep

_SLANTED: dict[str, Any] = {"rotation": 60, "ha": "right", "rotation_mode": "anchor"}


def draw_class_recall(sweep: Sweep, prior: str) -> Figure:
    """Means over runs, from the commonest class to the rarest. Many classes come in bands."""
    styles = dict(list(head_styles(s.named(sweep.head_keys) for s in sweep.settings).items())[:MAX_LINES])
    with matplotlib.rc_context(TEXT_STYLE):
        figure, panels = _canvas(sweep, f"Recall of each class, {prior} prior", max(3, 0.2 * len(styles)))
        for ax, block in panels:
            names = classes_by_size(block)[0]
            banded = len(names) > MAX_CLASSES
            bands = np.array_split(np.arange(len(names)), BANDS if banded else len(names))
            for setting in block:
                if style := styles.get(head_label(setting.named(sweep.head_keys))):
                    runs = [run.aligned(run.per_class[prior, "recall"], names) for run in setting.runs.values()]
                    ax.plot([100 * interval(np.array(runs)[:, band].reshape(-1, 1))[1][0] for band in bands], **style)
            ticks = [f"{b[0] + 1}\N{EN DASH}{b[-1] + 1}" if banded else short_label(names[b[0]]) for b in bands]
            slant = _SLANTED if sum(map(len, ticks)) > 30 else {}
            ax.set_xticks(range(len(bands)), map(printable, ticks), parse_math=False, **slant)
            ax.set(xlabel=f"{'ranks of classes' if banded else 'class'}, commonest first", ylabel="Recall (%)")
            ax.set_ylim(-3, 103)
            ax.grid(axis="y", color="#e2e2e2")
        handles = [Line2D([], [], **style) for style in styles.values()]
        figure.legend(handles, list(styles), loc="outside right center", frameon=False, handlelength=3)
        figure.set_figwidth(figure.get_figwidth() + 0.8 + 0.07 * max(map(len, styles)))
    return figure


def draw_differences(sweep: Sweep, table: pd.DataFrame, metric: str, prior: str) -> Figure | None:
    """`table` is the sweep's summary. None if no head has a baseline to be paired with."""
    rows = table[(table["metric"] == metric) & (table["prior"] == prior)].to_dict("records")
    paired = {id(setting): row for setting, row in zip(sweep.settings, rows, strict=True) if row["pairs"]}
    if not paired:
        return None
    styles = head_styles(setting.named(sweep.head_keys) for setting in sweep.settings)
    labels = list(dict.fromkeys(_label(sweep, s) for s in sweep.settings if id(s) in paired))[:MAX_LINES]
    title = f"Paired differences from {rows[0]['baseline']} with 95% intervals, {prior} prior"
    with matplotlib.rc_context(TEXT_STYLE):
        figure, panels = _canvas(sweep, title, 1.4 + 0.22 * len(labels), shared=True)
        for ax, block in panels:
            ax.axvline(0, color="#888888", linewidth=0.8)
            for setting in block:
                if (row := paired.get(id(setting))) and (label := _label(sweep, setting)) in labels:
                    mean, low, high = (row[f"difference{end}"] * scale(metric) for end in ("", "_low", "_high"))
                    ax.plot([low, high], [labels.index(label)] * 2, color=styles[label]["color"], linewidth=1.3)
                    ax.plot(mean, labels.index(label), **styles[label])
            ax.set_yticks(range(len(labels)), labels, parse_math=False)
            ax.set(xlabel=f"\N{GREEK CAPITAL LETTER DELTA} {METRICS[metric]}", ylim=(len(labels) - 0.5, -0.5))
            ax.tick_params(labelbottom=True)
            ax.grid(axis="x", color="#e2e2e2")
        figure.supylabel("head", fontsize=9)
        figure.set_figwidth(figure.get_figwidth() + 0.07 * max(map(len, labels)))
    return figure


def _label(sweep: Sweep, setting: Setting) -> str:
    return head_label(setting.named(sweep.head_keys))


def _canvas(
    sweep: Sweep, title: str, height: float, shared: bool = False
) -> tuple[Figure, list[tuple[Axes, list[Setting]]]]:
    """A panel for each set of settings that differ in the head alone."""
    blocks = sweep.blocks()
    if len(blocks) > MAX_PANELS:
        blocks, title = blocks[:MAX_PANELS], f"{title}; the first {MAX_PANELS} of {len(blocks)} panels"
    columns = 2 if len(blocks) == 4 else min(len(blocks), 3)
    rows = math.ceil(len(blocks) / columns)
    size = max(3.4 * columns, 0.085 * len(title)), rows * (height + 0.15 * len(sweep.shared_keys)) + 0.3
    figure = Figure(figsize=size, layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, sharex=shared, sharey=shared).flat)
    for spare in axes[len(blocks) :]:
        spare.remove()
    for ax, block in zip(axes, blocks, strict=False):
        ax.set_title("\n".join(describe(block[0].named([key])) for key in sweep.shared_keys), fontsize=9)
        ax.spines[["top", "right"]].set_visible(False)
    figure.suptitle(title, x=0.01, ha="left", fontsize=11, fontweight="bold")
    return figure, list(zip(axes, blocks, strict=False))
