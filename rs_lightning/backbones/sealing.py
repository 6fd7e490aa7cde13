"""Calling a model library with the network and the user's files out of its reach.

A config can make these libraries fetch or open something in more ways than a list could keep up with, so the acts
themselves are refused, through Python's audit events. This restrains those libraries, and is no sandbox.
"""

import inspect
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

T = TypeVar("T")

_READING = {"open", "os.listdir", "os.scandir"}
_REACHING_OUT = ("socket.", "subprocess.")
_one_at_a_time = threading.Lock()
_sealed_thread: int | None = None


def sealed(function: Callable[[], T]) -> T:
    """Its result. Inside it, a request or a read of anything but installed code raises an OSError."""
    global _sealed_thread
    hub = _prepare()
    with _one_at_a_time:
        # The hub's client keeps connections open, and using one of those again raises no audit event.
        offline, hub.HF_HUB_OFFLINE = hub.HF_HUB_OFFLINE, True
        try:
            _sealed_thread = threading.get_ident()
            return function()
        finally:
            _sealed_thread, hub.HF_HUB_OFFLINE = None, offline


@cache
def _prepare() -> Any:
    """Add the hook, which Python cannot remove again, and return the settings of the hub's client."""
    found = filter(None, map(find_spec, ("torch", "torchvision", "timm", "transformers")))
    libraries = [Path(str(spec.origin)).parent.resolve() for spec in found]

    def audit(event: str, arguments: tuple) -> None:
        if _sealed_thread is None or _sealed_thread != threading.get_ident():
            return
        if event in _READING and isinstance(arguments[0], str | bytes | os.PathLike):
            path = Path(os.fsdecode(arguments[0])).resolve()
            if not (_importing() or any(map(path.is_relative_to, libraries))):
                raise PermissionError(f"it would read {str(path)!r}")
        elif event.startswith(_REACHING_OUT) and not _importing():
            raise PermissionError("it would make a request")

    sys.addaudithook(audit)
    with suppress(ModuleNotFoundError):
        return import_module("huggingface_hub.constants")
    return SimpleNamespace(HF_HUB_OFFLINE=True)


def _importing() -> bool:
    """The libraries import their parts, and look up versions, only when they need them."""
    frame = inspect.currentframe()
    while frame and frame.f_code is not sealed.__code__:
        if frame.f_globals.get("__name__", "").startswith("importlib"):
            return True
        frame = frame.f_back
    return False
