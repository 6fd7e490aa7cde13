"""How the benchmarks print their results."""

from collections.abc import Iterable, Sequence


def print_table(header: Sequence[str], rows: Iterable[Iterable[object]], *, title: str | None = None) -> None:
    """A Markdown table. Each row shows as soon as `rows` yields it, since measuring one can take minutes."""
    if title:
        print(f"\n{title}")
    print(f"\n{_line(header)}\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(_line(row), flush=True)


def _line(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"
