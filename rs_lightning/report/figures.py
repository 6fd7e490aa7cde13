"""The report's figures, for the page and as PDF files."""

import io
import re
import warnings
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure

from rs_lightning.display.terminal import printable
from rs_lightning.report.comparisons import draw_class_recall, draw_differences
from rs_lightning.report.curves import draw_curves
from rs_lightning.report.naming import METRICS, is_number
from rs_lightning.report.scoreboard import Report
from rs_lightning.report.styles import TEXT_STYLE
from rs_lightning.report.summary import COLUMNS
from rs_lightning.report.sweep import Sweep

_MOST_CURVES = 4
_FIRST_AXES = ("C", "batch_size", "imbalance")


class Drawn(NamedTuple):
    prior: str
    file: str
    description: str
    svg: bytes
    pdf: bytes


def draw_figures(report: Report) -> list[Drawn]:
    sweep, table, metric, drawn = report.sweep, report.table, report.metric, []
    for prior in sweep.priors:
        figures: dict[tuple[str, str], Figure | None] = {
            (f"{metric}-over-{key}", f"{METRICS[metric]} over {printable(key)}"): draw_curves(
                table, key, metric=metric, prior=prior
            )
            for key in _axes(sweep)
        }
        figures[f"{metric}-differences", "Paired differences"] = draw_differences(sweep, table, metric, prior)
        figures["class-recall", "Recall of each class"] = draw_class_recall(sweep, prior)
        for (name, description), figure in figures.items():
            if figure:
                file = re.sub(r"[^\w.-]", "_", f"{name}-{prior}.pdf")
                drawn.append(Drawn(prior, file, f"{description}, {prior} prior", *_rendered(figure)))
    return drawn


def _axes(sweep: Sweep) -> list[str]:
    """The keys to draw over: those that take numbers, else the first that varies."""
    values = {key: {setting.values.get(key) for setting in sweep.settings} for key in sweep.keys if key not in COLUMNS}
    numeric = [key for key in _FIRST_AXES if key in values]
    numeric += [key for key in values if key not in numeric and sum(map(is_number, values[key])) > 1]
    return numeric[:_MOST_CURVES] or [key for key in values if len(values[key]) > 1][:1]


def _rendered(figure: Figure) -> tuple[bytes, bytes]:
    svg, pdf = io.BytesIO(), io.BytesIO()
    # Text stays text, for the browser to draw in any script, so matplotlib's own fonts need not have the glyphs.
    style = TEXT_STYLE | {"svg.fonttype": "none", "svg.hashsalt": "report"}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        figure.set_layout_engine("none")  # it is laid out now
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return svg.getvalue(), pdf.getvalue()
