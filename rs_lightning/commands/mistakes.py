"""Hydra's complaints about a command line, in words that name the remedy."""

import re
from typing import Any

from hydra.errors import MissingConfigException
from omegaconf import OmegaConf

from rs_lightning.config import CONF
from rs_lightning.config.identity import flatten
from rs_lightning.errors import suggestion


def explain(error: Exception) -> str:
    """Hydra's message, without its search path, and with the nearest known name."""
    text = str(error)
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, option = error.missing_cfg_file.rpartition("/")
        return (
            f"There is no {group}={option}.{suggestion(option, error.options)} Choose from: {', '.join(error.options)}."
        )
    if unknown := re.match(r"Could not override '([^']+)'", text):
        return _unknown_setting(unknown[1])
    if "OverrideParseException" in type(error).__name__:
        return (
            f"Cannot read {getattr(error, 'override', 'an argument')!r}. Write key=value, and quote a value with "
            "spaces, commas, brackets or accents twice, as in \"data.path='my file (2).csv'\"."
        )
    return text


def _unknown_setting(key: str) -> str:
    """Name the options that have this key, or else the nearest key that any has."""
    owners: dict[str, list[str]] = {"experiment": []}
    for path in sorted(CONF.glob("**/*.yaml")):
        at_top = path.parent == CONF or path.read_text(encoding="utf-8").startswith("# @package _global_")
        content: Any = OmegaConf.to_container(OmegaConf.load(path))
        for known in flatten(content if at_top else {path.parent.name: content}):
            owners.setdefault(known, []).extend(
                [f"{path.parent.name}={path.stem}"] * known.startswith(path.parent.name)
            )
    if key == "optimizer.lr":
        return "The learning rate is set by lr=..., for any optimizer."
    if owners.get(key):
        return f"{key} is a setting of {', '.join(owners[key])}. Add one of those to the command."
    adding = f", and +{key}=... adds one" * ("." in key)
    return f"There is no setting {key}.{suggestion(key, owners)} --help lists them{adding}."
