"""rs-report: a sweep's results as tables in the terminal, a page, and files for a paper."""

import argparse
import io
import sys
from pathlib import Path

from rs_lightning.display.terminal import printable
from rs_lightning.errors import InputError
from rs_lightning.report.naming import METRICS
from rs_lightning.stored.files import replacing, write_text


def main(argv: list[str] | None = None) -> None:
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # an ASCII terminal has no ±
    try:
        _report(arguments.sweep_dir, arguments.baseline, arguments.metric, arguments.output or arguments.sweep_dir)
    except InputError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _parser() -> argparse.ArgumentParser:
    def folder(text: str) -> Path:
        return Path(text).expanduser()

    parser = argparse.ArgumentParser(
        prog="rs-report",
        description="Rank a sweep's settings and compare its heads, with 95% intervals. "
        "Prints tables; writes report.html, report.csv, runs.csv, report.tex and figures/*.pdf.",
        allow_abbrev=False,
    )
    parser.add_argument("sweep_dir", metavar="SWEEP_DIR", type=folder, help="a directory with runs at any depth")
    parser.add_argument(
        "--baseline",
        metavar="HEAD",
        help="the head to compare with, or one variant of it, such as 'responsible C=1' "
        "(default: softmax, else empirical, else the first head)",
    )
    parser.add_argument(
        "--metric",
        metavar="NAME",
        choices=list(METRICS),
        help="what the ranking, the terminal and the curves show: %(choices)s "
        "(default: balanced_accuracy, and for the ranking the runs' objective or monitor)",
    )
    parser.add_argument("--output", metavar="DIR", type=folder, help="where the files go (default: SWEEP_DIR)")
    return parser


def _report(sweep_dir: Path, baseline: str | None, metric: str | None, output: Path) -> None:
    from rs_lightning.report.sweep import read_sweep

    sweep = read_sweep(sweep_dir)

    from rs_lightning.report.scoreboard import Report
    from rs_lightning.report.summary import choose_baseline, write_csv

    report = Report(sweep, choose_baseline(sweep, baseline), metric)
    if report.metric not in report.metrics:
        raise InputError(f"No run has a value for {report.metric}. Choose --metric from: {', '.join(report.metrics)}.")

    from rs_lightning.report.figures import draw_figures
    from rs_lightning.report.latex import render_latex
    from rs_lightning.report.page import render_page
    from rs_lightning.report.printing import print_report
    from rs_lightning.report.runs import run_table

    # The files come first, so that `rs-report ... | head` still writes them.
    figures = draw_figures(report)
    page, latex = render_page(report, figures), render_latex(report)
    try:
        write_csv(report.table, output / "report.csv")
        write_text(output / "report.html", page)
        write_csv(run_table(sweep), output / "runs.csv")
        write_text(output / "report.tex", latex)
        for figure in figures:
            with replacing(output / "figures" / figure.file) as scratch:
                scratch.write_bytes(figure.pdf)
    except OSError as error:
        raise InputError(f"Cannot write to {output}: {error.strerror}. Name another folder with --output.") from error
    print_report(report)
    print(printable(f"Wrote {output / 'report.html'}, and beside it report.csv, runs.csv, report.tex and figures/"))
