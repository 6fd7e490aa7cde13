"""What all commands show: users' text, warnings and progress."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the number of items just done. The bar shows on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda count: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        yield partial(bar.advance, bar.add_task(description, total=total))


def printable(text: str) -> str:
    """Spell out control characters, which would steer a terminal and break an SVG."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)
