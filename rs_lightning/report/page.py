"""The report as one HTML page that needs no script, network or other file."""

import base64
from importlib.resources import files

import jinja2

from rs_lightning.display.terminal import printable
from rs_lightning.report.figures import Drawn
from rs_lightning.report.naming import CLASS_METRICS, order, show
from rs_lightning.report.per_class import class_tables
from rs_lightning.report.scoreboard import PRIOR_NOTES, Report
from rs_lightning.report.sweep import Sweep


def render_page(report: Report, figures: list[Drawn]) -> str:
    sweep, metric = report.sweep, report.metric
    sections = [
        {
            "prior": prior,
            "note": PRIOR_NOTES[prior],
            "board": report.board(metric, prior),
            "others": [report.board(other, prior) for other in report.metrics if other != metric],
            "figures": {
                figure.description: "data:image/svg+xml;base64," + base64.b64encode(figure.svg).decode()
                for figure in figures
                if figure.prior == prior
            },
            "per_class": {title: class_tables(sweep, prior, name) for name, title in CLASS_METRICS.items()},
        }
        for prior in sweep.priors
    ]
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["printable"] = printable
    template = environment.from_string(files("rs_lightning.report").joinpath("page.html").read_text(encoding="utf-8"))
    name = printable(sweep.directory.resolve().name)
    return template.render(name=name, report=report, sections=sections, settings=_all_settings(sweep))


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
