"""A job's description, and which parts of its config decide the result."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

RESULT_FORMAT = 1

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package in a wheel, and beside it in a checkout.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

_COSMETIC = {
    "plots",
    "recipes",
    "confusion",
    "objective",
    "head.ignores",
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
    ignored = _COSMETIC | {key if key == "C" else f"head.{key}" for key in _ignored_by_head(flat)}
    if isinstance(target := flat.get("head._target_"), str):  # stored runs and their hashes have the earlier path
        flat["head._target_"] = target.replace("rs_lightning.heads.", "rs_lightning.core.baselines.")
    return {k: v for k, v in flat.items() if v is not None and k not in ignored and k.split(".")[0] != "logger"}


def _ignored_by_head(flat: Mapping[str, Any]) -> list[str]:
    """Overrides alone, and stored configs of format 1, name their head but lack its `ignores`."""
    own = flat.get("head.ignores")
    return own if isinstance(own, list) else _shipped_heads().get(str(flat.get("head")), {}).get("ignores", [])


@cache
def _shipped_heads() -> dict[str, dict[str, Any]]:
    return {path.stem: yaml.safe_load(path.read_bytes()) for path in CONF.glob("head/*.yaml")}
