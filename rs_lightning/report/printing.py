"""The report in a terminal."""

import rich.table
from rich.console import Console
from rich.text import Text

from rs_lightning.report.scoreboard import Report
from rs_lightning.report.table import Cell, Table

_STYLES = {"better": "green", "worse": "red"}
_BRIEF = {"within noise": "noise", "too few pairs": "?"}
_WIDE = 100  # columns from which verdicts are written in full
_NARROW = 76  # below this, numbers may wrap
_MOST_ROWS = 20


def print_report(report: Report) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(report.overview())
    for listing in report.listings:
        _print_table(console, listing, most_rows=_MOST_ROWS)
    sweep = report.sweep
    # With no heads to compare, the boards would only repeat the ranking's test scores, in a table each.
    searched = report.ranking is not None and len(sweep.blocks()) == len(sweep.settings)
    boards = [] if searched else [report.board(report.metric, prior) for prior in sweep.priors]
    for board in boards:
        _print_table(console, board, aligned=True)
    if flatness := report.flatness():
        console.print(flatness)
    notes = report.notes()
    if console.width < _WIDE:
        verdicts = {cell.verdict for board in boards for row in board.rows for cell in row}
        notes += [f'"{brief}" means {verdict}.' for verdict, brief in _BRIEF.items() if verdict in verdicts]
    console.print("\n" + " ".join(notes), style="dim")
    if report.sweep.problems:
        console.print("\nNot in this report", style="bold yellow")
        for problem in report.sweep.problems:
            console.print(f"  {problem}", soft_wrap=True)


def _print_table(console: Console, table: Table, *, aligned: bool = False, most_rows: int | None = None) -> None:
    """Each block stands apart, since a column for every swept key would not fit. `aligned` evens their widths."""
    console.print(f"\n{table.title}", style="bold")
    wide = console.width >= _WIDE
    blocks = {title: [[_text(cell, wide) for cell in row] for row in rows] for title, rows in table.blocks.items()}
    header = [Text(column.name) for column in table.columns]
    lines = [header, *(row for rows in blocks.values() for row in rows)]
    widths = [max(text.cell_len for text in column) for column in zip(*lines, strict=True)]
    gap = 1 if aligned and sum(widths) + 2 * len(widths) > console.width else 2
    fixed = aligned and sum(widths) + len(widths) <= console.width  # otherwise rich wraps the widest cells
    for title, rows in blocks.items():
        block = rich.table.Table(box=None, padding=(0, gap, 0, 0), pad_edge=False, header_style="underline")
        for column, name, width in zip(table.columns, header, widths, strict=True):
            wraps = aligned or column.wraps or console.width < _NARROW
            block.add_column(name, width=width if fixed else None, overflow="fold", no_wrap=not wraps)
        for row in rows[:most_rows]:
            block.add_row(*row)
        if title:
            console.print(title, style="cyan")
        console.print(block)
        if hidden := len(rows) - block.row_count:
            console.print(f"{hidden:,} more are in report.html.")
        console.print()
    for finding in table.findings:
        console.print(finding)
    if table.note:
        console.print(table.note, style="dim")


def _text(cell: Cell, wide: bool) -> Text:
    verdict = cell.verdict if wide else _BRIEF.get(cell.verdict, cell.verdict)
    return Text(" ".join(filter(None, (cell.text, cell.aside, verdict))), style=_STYLES.get(cell.verdict, ""))
