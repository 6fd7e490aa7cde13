"""What all plots share."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from rs_lightning.stored.files import replacing

PRIOR_COLOURS = {"trained": "#0072B2", "uniform": "#E69F00"}

_LONGEST_LABEL = 24


def class_colours(count: int) -> np.ndarray:
    """(count, 4): each class's colour, the same in every plot."""
    if count > 20:
        return colormaps["turbo"](np.linspace(0, 1, count))
    return colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)][:count])


def short_label(name: str) -> str:
    """Long names often differ late, so the middle goes."""
    name = " ".join(name.split())
    return name if len(name) <= _LONGEST_LABEL else f"{name[: _LONGEST_LABEL - 10]}…{name[-9:]}"


def plot_label(name: str) -> str:
    """A class name that matplotlib shows as it is: `$` would start a formula, and a legend skips a leading `_`."""
    name = short_label(name)
    return " " * name.startswith("_") + name.replace("$", r"\$")


def save_figure(figure: Figure, path: Path) -> Path:
    with replacing(path) as scratch:
        figure.savefig(scratch, format="png", dpi=110)
    return path
