"""The report as one HTML page that needs no script, network or other file."""

import base64
import io
import math
import warnings
from importlib.resources import files

import jinja2
import matplotlib
from matplotlib.figure import Figure

from rs_lightning.report.curves import draw_curves
from rs_lightning.report.naming import CLASS_METRICS, METRICS, is_number, order, show
from rs_lightning.report.per_class import class_tables
from rs_lightning.report.scoreboard import PRIOR_NOTES, Report
from rs_lightning.report.summary import COLUMNS
from rs_lightning.report.sweep import Sweep
from rs_lightning.terminal import printable

MAX_FIGURES = 4
_FIRST_AXES = ("C", "batch_size", "imbalance")


def render_page(report: Report) -> str:
    sweep, metric = report.sweep, report.metric
    sections = [
        {
            "prior": prior,
            "note": PRIOR_NOTES[prior],
            "board": report.board(metric, prior),
            "others": [report.board(other, prior) for other in report.metrics if other != metric],
            "figures": {
                f"{METRICS[metric]} over {printable(key)}, {prior} prior": _data_url(
                    draw_curves(report.table, key, metric=metric, prior=prior)
                )
                for key in _axes(sweep)
            },
            "per_class": {title: class_tables(sweep, prior, name) for name, title in CLASS_METRICS.items()},
        }
        for prior in sweep.priors
    ]
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.tests["nan"] = math.isnan
    environment.filters["printable"] = printable
    template = environment.from_string(files("rs_lightning.report").joinpath("page.html").read_text(encoding="utf-8"))
    name = printable(sweep.directory.resolve().name)
    return template.render(name=name, report=report, sections=sections, settings=_all_settings(sweep))


def _axes(sweep: Sweep) -> list[str]:
    """The keys to draw over: those that take numbers, else the first that varies."""
    values = {key: {setting.values.get(key) for setting in sweep.settings} for key in sweep.keys if key not in COLUMNS}
    numeric = [key for key in _FIRST_AXES if key in values]
    numeric += [key for key in values if key not in numeric and sum(map(is_number, values[key])) > 1]
    return numeric[:MAX_FIGURES] or [key for key in values if len(values[key]) > 1][:1]


def _all_settings(sweep: Sweep) -> dict[str, str]:
    """Every key's values, which shows the fixed keys and those that follow from a group."""
    values: dict[str, set[object]] = {}
    for setting in sweep.settings:
        for key, value in setting.values.items():
            values.setdefault(key, set()).add(value)
    return {
        printable(key): ", ".join(map(show, sorted(values[key], key=lambda value: order([value]))))
        for key in sorted(values)
    }


def _data_url(figure: Figure) -> str:
    svg = io.BytesIO()
    # Text stays text, for the browser to draw in any script, so matplotlib's own fonts need not have the glyphs.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "report"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
