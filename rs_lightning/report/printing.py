"""The report in a terminal."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from rs_lightning.report.listing import Listing
from rs_lightning.report.scoreboard import Board, Difference, Report

_STYLES = {"better": "green", "worse": "red"}
_BRIEF = {"within noise": "noise", "too few pairs": "?"}
_WIDE = 100  # columns from which verdicts are written in full
_NARROW = 76  # below this, numbers may wrap
_MOST_ROWS = 20


def print_report(report: Report) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(report.overview())
    for listing in report.listings:
        _print_listing(console, listing)
    sweep = report.sweep
    # With no heads to compare, the boards would only repeat the ranking's test scores, in a table each.
    searched = report.ranking is not None and len(sweep.blocks()) == len(sweep.settings)
    boards = [] if searched else [report.board(report.metric, prior) for prior in sweep.priors]
    for board in boards:
        console.print(f"\n{board.title}", style="bold")
        _print_board(console, board)
        for tally in board.tallies():
            console.print(tally)
    notes = report.notes()
    if console.width < _WIDE:
        verdicts = {d.verdict for board in boards for row in board.rows for d in row.differences}
        notes += [f'"{brief}" means {verdict}.' for verdict, brief in _BRIEF.items() if verdict in verdicts]
    console.print("\n" + " ".join(notes), style="dim")
    if report.sweep.problems:
        console.print("\nNot in this report", style="bold yellow")
        for problem in report.sweep.problems:
            console.print(f"  {problem}", soft_wrap=True)


def _print_listing(console: Console, listing: Listing) -> None:
    console.print(f"\n{listing.title}", style="bold")
    for title, rows in listing.blocks.items():
        table = Table(box=None, padding=(0, 2, 0, 0), pad_edge=False, header_style="underline")
        for name in listing.header:
            table.add_column(name, overflow="fold", no_wrap=name != "setting" and console.width >= _NARROW)
        for row in rows[:_MOST_ROWS]:
            table.add_row(*map(Text, row))
        if title:
            console.print(title, style="cyan")
        console.print(table)
        if len(rows) > _MOST_ROWS:
            console.print(f"{len(rows) - _MOST_ROWS:,} more are in report.html.")
        console.print()
    console.print(listing.note, style="dim")


def _print_board(console: Console, board: Board) -> None:
    """A table per block, since a column for every swept key would not fit. All get the same column widths."""
    wide = console.width >= _WIDE
    header = [Text(name) for name in (*board.head_columns, "n", "mean", *(f"vs {b}" for b in board.baselines))]
    blocks = {
        title: [
            [*map(Text, (*row.head, str(row.n), row.score)), *(_cell(d, wide) for d in row.differences)] for row in rows
        ]
        for title, rows in board.blocks.items()
    }
    lines = [header, *(line for rows in blocks.values() for line in rows)]
    widths = [max(cell.cell_len for cell in column) for column in zip(*lines, strict=True)]
    gap = 2 if sum(widths) + 2 * len(widths) <= console.width else 1
    fits = sum(widths) + len(widths) <= console.width  # otherwise rich wraps the widest cells at their spaces
    for title, rows in blocks.items():
        table = Table(box=None, padding=(0, gap, 0, 0), pad_edge=False, header_style="underline")
        for name, width in zip(header, widths, strict=True):
            table.add_column(name, width=width if fits else None, overflow="fold")
        for row in rows:
            table.add_row(*row)
        if title:
            console.print(title, style="cyan")
        console.print(table)
        console.print()


def _cell(difference: Difference, wide: bool) -> Text:
    verdict = difference.verdict if wide else _BRIEF.get(difference.verdict, difference.verdict)
    return Text(f"{difference.text} {verdict}".strip(), style=_STYLES.get(difference.verdict, ""))
