"""What all plots share."""

from pathlib import Path

from matplotlib.figure import Figure

from rs_lightning.files import replacing

PRIOR_COLOURS = {"trained": "#0072B2", "uniform": "#E69F00"}

_LONGEST_LABEL = 24


def plot_label(name: str) -> str:
    """A class name that matplotlib shows as it is: `$` would start a formula, and a legend skips a leading `_`."""
    name = " ".join(name.split())
    name = (
        name if len(name) <= _LONGEST_LABEL else f"{name[: _LONGEST_LABEL - 10]}…{name[-9:]}"
    )  # long names often differ late
    return " " * name.startswith("_") + name.replace("$", r"\$")


def save_figure(figure: Figure, path: Path) -> Path:
    with replacing(path) as scratch:
        figure.savefig(scratch, format="png", dpi=110)
    return path
