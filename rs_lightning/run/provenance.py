"""The code that a run trains with."""

import subprocess
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

import torch


def provenance() -> dict[str, str | None]:
    """None for a package that is not installed, and for a folder outside git. A changed checkout adds "-dirty"."""
    found: dict[str, str | None] = {"rs_lightning": None, "torch": str(torch.__version__), "git_commit": None}
    with suppress(PackageNotFoundError):
        found["rs_lightning"] = version("rs_lightning")
    with suppress(OSError):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        found["git_commit"] = subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    return found
