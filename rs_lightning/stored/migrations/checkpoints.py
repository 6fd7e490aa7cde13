"""Checkpoints of earlier releases."""

from typing import Any

from rs_lightning.stored.migrations.targets import renamed

SECTION = "rs_lightning"  # ours, beside Lightning's


def current_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """The first release had no early stopping."""
    if kept := checkpoint.get("callbacks", {}).get("KeepCheckpoints"):
        kept.setdefault("waited", 0)
        kept.setdefault("stopping", False)
    return checkpoint | {SECTION: renamed(checkpoint[SECTION])}
