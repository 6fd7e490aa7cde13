"""Import paths that earlier releases wrote into configs, checkpoints and saved models."""

from collections.abc import Mapping
from typing import Any

_MOVED = dict.fromkeys(
    ("rs_lightning.core.baselines", "rs_lightning.core.heads", "rs_lightning.core.responsible"), "rs_lightning.heads"
)


def renamed(config: Any) -> Any:
    """A nested or dotted config, with today's path in each `_target_`."""
    if isinstance(config, list):
        return [renamed(item) for item in config]
    if not isinstance(config, Mapping):
        return config
    return {key: _path(value) if str(key).endswith("_target_") else renamed(value) for key, value in config.items()}


def _path(target: Any) -> Any:
    module, _, name = str(target).rpartition(".")
    return f"{_MOVED[module]}.{name}" if module in _MOVED else target
