"""An estimated mix for each site or week, as a table and a plot."""

import re
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rs_lightning.display.terminal import printable
from rs_lightning.prediction.paths import check_output
from rs_lightning.shift.verdict import REMEDY, ShiftEstimate

_MOST_CLASSES, _MOST_TICKS, _MOST_EXPLAINED = 6, 40, 5
_EMPTY = "(empty)"


class GroupEstimates(dict[str, ShiftEstimate]):
    """An estimate for each value of `column`, under that value as text. Print it, or pass it as a prior."""

    def __init__(self, estimates: Mapping[str, ShiftEstimate], column: str) -> None:
        super().__init__(estimates)
        self.column = column

    def __repr__(self) -> str:
        return self.table()

    def table(self, adapt: str = "auto") -> str:
        """Each group's verdict and mix, and what becomes of those that are not trusted."""
        return "\n".join(_lines(self.column, self, adapt))

    def plot(self, path: str | PathLike[str]) -> None:
        """Draw a panel per class into a PNG file. A group that is not trusted has no share to show."""
        check_output("path", path := Path(path).expanduser(), [".png"], [])
        _plot(self.column, self, path)


def _lines(column: str, estimates: Mapping[str, ShiftEstimate], adapt: str) -> Iterator[str]:
    values, shown = _in_order(estimates), _shown_classes(estimates)
    first = estimates[values[0]]
    table = Table(box=box.SIMPLE_HEAD, padding=0)
    interval = f"{100 * first.confidence:g}% interval"
    for header in (printable(column), "rows", "verdict", "class", "training", "estimated", interval):
        numeric = header in ("rows", "training", "estimated", interval)
        table.add_column(Text(header), justify="right" if numeric else "left", overflow="fold")
    for value in values:
        found = estimates[value]
        start: list[Text | str] = [Text(printable(value) or _EMPTY), f"{found.rows:,}", found.verdict]
        if not found.trusted:
            table.add_row(*start)
            continue
        for k in shown:
            shares = f"{found.trained[k]:.1%}", f"{found.prior[k]:.1%}", f"{found.low[k]:.1%} to {found.high[k]:.1%}"
            table.add_row(*(start if k == shown[0] else [""] * 3), Text(printable(found.classes[k])), *shares)
    changed = [value for value in values if estimates[value].reasons]
    if changed:
        yield f"More than the mix has changed in {len(changed):,} of {len(values):,} groups."
    for value in changed[:_MOST_EXPLAINED]:
        yield printable(f"- {value or _EMPTY}: {estimates[value].reasons[0]}")
    console = Console(force_jupyter=False)
    with console.capture() as drawn:
        console.print(table)
    yield drawn.get().removesuffix("\n")
    if len(first.classes) > _MOST_CLASSES:
        yield f"These are the {_MOST_CLASSES} classes that moved most, of {len(first.classes):,}."
    if not all(found.trusted for found in estimates.values()):
        action = "keeps the training mix" if adapt == "auto" else "is adapted all the same"
        yield f"A group that is not trusted {action}. {REMEDY}"
    if caveat := next(filter(None, (found.caveat for found in estimates.values())), None):
        yield caveat


def _plot(column: str, estimates: Mapping[str, ShiftEstimate], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.font_manager import FontProperties, findfont, get_font
    from matplotlib.ticker import PercentFormatter

    from rs_lightning.display.figures import plot_label, save_figure

    def drawable(name: str, otherwise: str) -> str:
        """The font would draw every Japanese name as the same boxes."""
        letters, label = get_font(findfont(FontProperties())).get_charmap(), plot_label(printable(name))
        return label if all(ord(letter) in letters for letter in label) else otherwise

    values, shown = _in_order(estimates), _shown_classes(estimates)
    found = [estimates[value] for value in values]
    figure = Figure(figsize=(9, 2 + 1.6 * len(shown)), layout="constrained")
    panels = figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
    verdicts = np.array([estimate.verdict for estimate in found])
    for panel, k in zip(panels, shown, strict=True):
        share, low, high = np.array([[each.prior[k], each.low[k], each.high[k]] for each in found]).T
        panel.axhline(found[0].trained[k], color="0.4", linestyle="--", linewidth=1, label="training")
        for verdict, colour in {"shift": "C3", "no shift": "C0", "cannot tell": "0.55"}.items():
            if len(at := (verdicts == verdict).nonzero()[0]):
                reach = np.abs([share - low, high - share])[:, at]
                panel.errorbar(at, share[at], reach, fmt="o", markersize=4, color=colour, label=verdict)
        for index, at in enumerate((verdicts == "not trusted").nonzero()[0]):
            panel.axvspan(at - 0.5, at + 0.5, color="0.9", linewidth=0, label=None if index else "not trusted")
        panel.set(ylabel=f"class {drawable(found[0].classes[k], f'number {k + 1}')}", xlim=(-0.5, len(values) - 0.5))
        panel.set_ylim(0, min(1.02, 1.1 * panel.get_ylim()[1]))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    ticks = range(0, len(values), -(-len(values) // _MOST_TICKS))
    panels[-1].set_xticks(
        ticks, [drawable(values[tick] or _EMPTY, f"group {tick + 1}") for tick in ticks], rotation=45, ha="right"
    )
    panels[-1].set_xlabel(drawable(column, "group"))
    figure.suptitle(f"Estimated share of each class, with {100 * found[0].confidence:g}% intervals")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    save_figure(figure, path)


def _in_order(estimates: Mapping[str, ShiftEstimate]) -> list[str]:
    """Whole numbers by value, and what starts with a year by time. Other names, such as months, keep their order."""
    if not all(re.match(r"$|\d+$|\d{4}\D", value) for value in estimates):
        return list(estimates)
    return sorted(estimates, key=lambda value: [int(digits) for digits in re.findall(r"\d{1,18}", value)])


def _shown_classes(estimates: Mapping[str, ShiftEstimate]) -> list[int]:
    """The rarer of two classes, or those that moved most."""
    trained = next(iter(estimates.values())).trained
    if len(trained) == 2:
        return [int(trained.argmin())]
    moved = sum((abs(found.prior - trained) for found in estimates.values() if found.trusted), 0 * trained)
    return sorted(np.argsort(-moved, kind="stable")[:_MOST_CLASSES].tolist())
