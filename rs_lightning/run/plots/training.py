"""The loss and the validation scores over the epochs, from the CSV logs."""

import csv
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rs_lightning.display.figures import PRIOR_COLOURS, plot_label

_LOSSES = {"train/epoch_loss": "#555555", "val/trained/nll": PRIOR_COLOURS["trained"]}
_SCORES = {"val/uniform/balanced_accuracy": PRIOR_COLOURS["uniform"], "val/trained/pr_auc": PRIOR_COLOURS["trained"]}
_MOST_MARKED = 40


def read_logs(folder: Path) -> dict[str, dict[int, float]]:
    """Each logged name's last value in each epoch, from 1. Every resumption has a version, and the latest wins."""
    logs: dict[str, dict[int, float]] = defaultdict(dict)
    for path in sorted(folder.glob("version_*/metrics.csv"), key=lambda path: (len(path.parent.name), path)):
        with path.open(newline="", encoding="utf-8", errors="replace") as file, suppress(csv.Error):
            for row in csv.DictReader(file):
                with suppress(KeyError, TypeError, ValueError):  # a kill may have cut the row short
                    epoch = int(row["epoch"]) + 1
                    for name, value in {name: float(text) for name, text in row.items() if text}.items():
                        logs[name][epoch] = value
    return dict(logs)


def draw_training_curves(logs: Mapping[str, Mapping[int, float]], monitor: str | None, tested_epoch: int) -> Figure:
    panels = {"Loss": dict(_LOSSES), "Validation scores": dict(_SCORES)}
    if monitor is not None:
        panels["Loss" if monitor.endswith("/nll") else "Validation scores"].setdefault(monitor, "#009E73")
    if not logs.keys() & panels["Validation scores"].keys():
        del panels["Validation scores"]
    figure = Figure(figsize=(5.2 * len(panels), 4.2), layout="constrained")
    for axes, (title, lines) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for name in filter(logs.__contains__, lines):
            epochs, values = zip(*sorted(logs[name].items()), strict=True)
            label = "/".join(map(plot_label, name.split("/"))) + " (monitor)" * (name == monitor)
            axes.plot(epochs, values, marker="." if len(epochs) <= _MOST_MARKED else "", color=lines[name], label=label)
        axes.axvline(tested_epoch, color="grey", linestyle=":", label="tested epoch")
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
        axes.legend(fontsize=9)
    return figure
