"""A job's description, and which parts of its config decide the result."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

RESULT_FORMAT = 1
JOB_FORMAT = 1

RESPONSIBLE_OPTIONS = ("memory", "persist", "init")
_HEADS_WITHOUT_STEPS = {"softmax", "empirical", "posthoc", "weighted", "focal", "resampled", "batch_counts"}
_COSMETIC = {
    "plots",
    "data.workers",
    "trainer.enable_progress_bar",
    "trainer.enable_model_summary",
    "trainer.log_every_n_steps",
    "trainer.profiler",
}


@dataclass
class Job:
    config: dict[str, Any]
    directory: Path
    name: str  # for people: the settings that were typed
    sweep: str | None = None
    run_id: str = ""


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys as dotted ones. A group's `name` stands for the group: `head.name` becomes `head`."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        elif key == "name" and prefix.count(".") == 1:
            flat[prefix[:-1]] = value
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def effective_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The dotted settings that can change the result. Two configs that agree in these are the same run.

    Unset values are left out, so a key that a later release adds does not make old runs look different.
    """
    flat = flatten(config)
    ignored = set(_COSMETIC)
    if flat.get("head") in _HEADS_WITHOUT_STEPS:
        ignored |= {"C", *(f"head.{option}" for option in RESPONSIBLE_OPTIONS)}
    return {k: v for k, v in flat.items() if v is not None and k not in ignored and k.split(".")[0] != "logger"}
