"""A saved model's `model.json`, as any release wrote it."""

from collections.abc import Mapping
from typing import Any

from rs_lightning.stored.migrations.targets import renamed


def current_model(description: Mapping[str, Any]) -> dict[str, Any]:
    """The description in today's format. Its calibration and preprocessing are migrated where they are restored."""
    modules = {part: renamed(description[part]) for part in ("backbone", "head")}
    lacking = {"train_counts": None, "groups": None, "default_prior": "trained", "correction": None}
    return {**lacking, **description, **modules, "format": 3}
