"""Reading a config's groups."""

from collections.abc import Mapping
from typing import Any

from rs_lightning.targets import locate, parameters


def target_config(group: Mapping[str, Any], shared: tuple[str, ...] = ()) -> dict[str, Any]:
    """A group as a `_target_` config. The keys that all of the group's options share go only to a target that asks."""
    accepted = parameters(locate(group.get("_target_"))) if shared else {}
    return {key: value for key, value in group.items() if key != "name" and (key not in shared or key in accepted)}


def learning_rate(config: Mapping[str, Any]) -> float:
    return config["optimizer"].get("lr", config["lr"])
