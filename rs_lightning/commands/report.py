"""rs-report: a sweep's results as a terminal table, report.csv and report.html."""

import argparse
import io
import sys
from pathlib import Path

from rs_lightning.errors import InputError
from rs_lightning.files import write_text
from rs_lightning.report.naming import METRICS
from rs_lightning.terminal import printable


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
        "Prints tables; writes report.csv and report.html.",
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
    parser.add_argument("--output", metavar="DIR", type=folder, help="where the two files go (default: SWEEP_DIR)")
    return parser


def _report(sweep_dir: Path, baseline: str | None, metric: str | None, output: Path) -> None:
    from rs_lightning.report.sweep import read_sweep

    sweep = read_sweep(sweep_dir)

    from rs_lightning.report.scoreboard import Report
    from rs_lightning.report.summary import choose_baseline, write_csv

    report = Report(sweep, choose_baseline(sweep, baseline), metric)
    if report.metric not in report.metrics:
        raise InputError(f"No run has a value for {report.metric}. Choose --metric from: {', '.join(report.metrics)}.")

    from rs_lightning.report.page import render_page
    from rs_lightning.report.printing import print_report

    # The files come first, so that `rs-report ... | head` still writes them.
    page = render_page(report)
    try:
        write_csv(report.table, output / "report.csv")
        write_text(output / "report.html", page)
    except OSError as error:
        raise InputError(f"Cannot write to {output}: {error.strerror}. Name another folder with --output.") from error
    print_report(report)
    print(printable(f"Wrote {output / 'report.html'} and {output / 'report.csv'}"))
