"""A metric drawn against one swept key."""

import math
from collections import defaultdict
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from rs_lightning.display.terminal import printable
from rs_lightning.errors import InputError
from rs_lightning.report import naming
from rs_lightning.report.naming import belongs_to_head, describe, head_label, is_number, is_unset, show
from rs_lightning.report.styles import TEXT_STYLE, head_styles
from rs_lightning.report.summary import COLUMNS

MAX_PANELS = 12
MAX_LINES = 24
_PANEL_SIZE = (3.3, 2.6)  # inches

Record = dict[str, Any]


def draw_curves(table: pd.DataFrame, over: str, *, metric: str = "balanced_accuracy", prior: str = "uniform") -> Figure:
    """Draw a table from `summarize_sweep`, or some of its rows, against the swept key `over`.

    Each variant of a head is a line with 95% intervals, and each mix of the other keys is a panel.
    A head that ignores `over` is a level line with a band.
    """
    keys = [key for key in table.columns if key not in COLUMNS]
    if over not in keys:
        raise InputError(f"{over!r} was not swept. Draw over one of: {', '.join(keys)}.")
    rows = table[(table["metric"] == metric) & (table["prior"] == prior)]
    if rows.empty:
        raise InputError(f"The table has no rows with the metric {metric!r} and the prior {prior!r}.")
    # Over few seeds, Student's interval can reach values that the score cannot take.
    rows = rows.assign(low=rows["low"].clip(lower=0), high=rows["high"].clip(upper=None if metric == "nll" else 1))
    records = rows.astype(object).where(rows.notna(), None).to_dict("records")
    line_keys = [key for key in keys if belongs_to_head(key) and (key != over or key == "head")]
    panel_keys = [key for key in keys if not belongs_to_head(key) and key != over]

    panels: dict[str, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    lines: dict[str, Record] = {}
    for record in records:
        line = {key: record[key] for key in line_keys}
        lines[head_label(line)] = line
        panels["\n".join(describe({key: record[key]}) for key in panel_keys)][head_label(line)].append(record)
    values = {record[over] for record in records} - ({None} if belongs_to_head(over) else set())
    ticks = sorted(values, key=lambda value: naming.order([value]))
    styles = dict(list(head_styles(lines.values()).items())[:MAX_LINES])

    title = f"{naming.METRICS[metric]} over {printable(over)}, {prior} prior"
    for noun, total, most in (("panels", len(panels), MAX_PANELS), ("lines", len(lines), MAX_LINES)):
        if total > most:
            title += f"; the first {most} of {total} {noun}"
    with matplotlib.rc_context(TEXT_STYLE):
        figure, axes = _canvas(min(len(panels), MAX_PANELS), len(panel_keys), title, styles)
        for ax, (name, panel) in zip(axes, panels.items(), strict=False):
            _draw_panel(ax, panel, styles, over, ticks, naming.scale(metric))
            ax.set_title(name, fontsize=9, y=1)
        _share_scale(axes, naming.METRICS[metric])
    return figure


def _canvas(panels: int, title_lines: int, title: str, styles: dict[str, Record]) -> tuple[Figure, list[Axes]]:
    """Panels with a legend to their right. Margins are set by hand: a layout engine would double the time."""
    columns = 2 if panels == 4 else min(panels, 3)
    rows = math.ceil(panels / columns)
    heading = 0.16 * title_lines + 0.1
    left, top, bottom, between = 0.7, 0.4 + heading, 0.8, 0.75 + heading
    legend = 0.8 + 0.07 * max(map(len, styles))
    plots = left + columns * _PANEL_SIZE[0]
    panel_height = max(_PANEL_SIZE[1] - 0.5, 0.2 * len(styles) / rows)
    width = max(plots + legend, left + 0.09 * len(title))
    height = top + rows * panel_height + (rows - 1) * between + bottom
    figure = Figure(figsize=(width, height))
    margins = {"left": left / width, "right": plots / width, "top": 1 - top / height, "bottom": bottom / height}
    spacing = {"wspace": 0.08, "hspace": between / panel_height}
    grid = figure.subplots(rows, columns, squeeze=False, gridspec_kw=margins | spacing)
    axes = list(grid.flat)
    for spare in axes[panels:]:
        spare.remove()
    figure.suptitle(title, x=left / width, y=1 - 0.1 / height, ha="left", fontsize=11, fontweight="bold")
    handles = [Line2D([], [], **style) for style in styles.values()]
    corner = (plots / width, 1 - top / height)
    figure.legend(handles, list(styles), loc="upper left", bbox_to_anchor=corner, frameon=False, handlelength=3)
    return figure, axes[:panels]


def _draw_panel(
    ax: Axes, panel: dict[str, list[Record]], styles: dict[str, Record], over: str, ticks: list[Any], scale: int
) -> None:
    # Ticks are evenly spaced, which gives C=inf and imbalance=null a place.
    joined = all(is_unset(tick) or is_number(tick) for tick in ticks)
    # A nudge keeps equal heads' bars apart. A larger one would make equal heads look unequal on a slope.
    nudge = 0 if over == "head" else 0.04 * len(ticks) / len(styles)
    for index, (label, style) in enumerate(styles.items()):
        records = panel.get(label, [])
        points = sorted((r for r in records if r[over] in ticks), key=lambda r: ticks.index(r[over]))
        for level in (r for r in records if r[over] not in ticks and r["mean"] is not None):
            ax.axhline(level["mean"] * scale, **style).set_marker("")
            if level["low"] is not None:
                ax.axhspan(level["low"] * scale, level["high"] * scale, color=style["color"], alpha=0.13, linewidth=0)
        if points:
            x = np.array([ticks.index(r[over]) for r in points]) + nudge * (index - (len(styles) - 1) / 2)
            mean, low, high = (np.array([r[c] for r in points], dtype=float) * scale for c in ("mean", "low", "high"))
            ax.plot(x, mean, **(style if joined else style | {"linestyle": ""}))
            gaps = np.full(len(x), np.nan)
            ax.plot(x.repeat(3), np.column_stack([low, high, gaps]).ravel(), color=style["color"], linewidth=0.8)
    shown = range(0, len(ticks), math.ceil(len(ticks) / 10) or 1)
    names = [show(ticks[i]) for i in shown]
    slant: Record = {"rotation": 20, "ha": "right", "fontsize": 8} if sum(map(len, names)) > 36 else {}
    ax.set_xticks(shown, names, parse_math=False, **slant)
    ax.set_xlim(-0.35, len(ticks) - 0.65)
    ax.set_xlabel(printable(over))
    ax.spines[["top", "right", "left"]].set_visible(False)


def _share_scale(axes: list[Axes], label: str) -> None:
    """One scale for all panels, with ticks in the first column alone: ticks are most of matplotlib's work."""
    spans = [ax.get_ylim() for ax in axes if np.isfinite(ax.dataLim.intervaly).all()] or [(0, 1)]
    low, high = np.min(spans), np.max(spans)
    ticks = [tick for tick in MaxNLocator(5, steps=[1, 2, 5]).tick_values(low, high) if low <= tick <= high]
    for ax in axes:
        ax.hlines(ticks, *ax.get_xlim(), color="#e2e2e2", linewidth=0.8, zorder=0)
        ax.set_ylim(low, high)
        if ax.get_position().x0 == axes[0].get_position().x0:
            ax.set_yticks(ticks, [f"{round(tick, 9):zg}" for tick in ticks])
            ax.tick_params(axis="y", length=0)
            ax.set_ylabel(label)
        else:
            ax.yaxis.set_visible(False)
