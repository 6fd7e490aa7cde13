"""Errors that the commands report without a traceback."""

import signal
import threading
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class InputError(ValueError):
    """A bad setting, argument or file. The commands print its message without a traceback."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing if none is near."""
    nearest = get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def require(module: str, extra: str) -> Any:
    """Import a package that only an extra installs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise InputError(
            f'This needs {module}, which is not installed. From a clone of rs_lightning, run: pip install ".[{extra}]"'
        ) from None


class Interrupted(SystemExit):
    """A signal stopped the work. The exit status is the shell's for that signal: 143 for SIGTERM, 130 for Ctrl-C."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(128 + signal_number)
        self.signal_number = signal_number

    def __reduce__(self) -> tuple[type, tuple[int]]:  # a launcher's worker sends it to the main process
        return Interrupted, (self.signal_number,)


class RankFailure(Exception):
    """Carries the message or traceback of the first rank to fail."""


def error_message(error: Exception) -> str:
    """A message for what users can mend, and a traceback for the rest."""
    if isinstance(error, InputError):
        return f"Error: {error}"
    if isinstance(error, OSError) and error.strerror:
        return f"Error: {error}. Check the path, its permissions and the free space, then repeat the command."
    if isinstance(error, RankFailure):
        return str(error)
    return "".join(traceback.format_exception(error)).rstrip()


@contextmanager
def exiting_on_signals() -> Iterator[None]:
    """Unwind at once, which unlike the signal's own action removes half-written files. Training has its own handler."""

    def stop(number: int, frame: object) -> None:
        raise Interrupted(number)

    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
