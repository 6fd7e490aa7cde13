"""Errors that the commands report without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A bad setting, argument or file. The commands print its message without a traceback."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing if none is near."""
    nearest = get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


class Interrupted(SystemExit):
    """A signal stopped the work. The exit status is the shell's for that signal: 143 for SIGTERM, 130 for Ctrl-C."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(128 + signal_number)
        self.signal_number = signal_number

    def __reduce__(self) -> tuple[type, tuple[int]]:  # a launcher's worker sends it to the main process
        return Interrupted, (self.signal_number,)
