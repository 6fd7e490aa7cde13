"""The error that users can mend themselves."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A bad setting, argument or file. The commands print its message without a traceback."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing if none is near."""
    nearest = get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
