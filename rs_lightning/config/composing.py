"""From the files in conf/ and a command's overrides to a plain config."""

import math
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import SearchPathQuery
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from rs_lightning.config import CONF
from rs_lightning.config.settings import Config
from rs_lightning.errors import InputError, suggestion


def config_loader(own_folder: str | None = None) -> ConfigLoader:
    """Hydra's own, without its global state. Its public `compose` would clash with a caller that uses Hydra too."""
    search_path = create_config_search_path(str(CONF))
    if own_folder:
        search_path.prepend("command-line", f"file://{Path(own_folder).absolute()}", SearchPathQuery(provider="schema"))
    return ConfigLoaderImpl(search_path)


def compose(overrides: Sequence[str], loader: ConfigLoader | None = None, name: str = "config") -> DictConfig:
    """With its `hydra` node. A key that the overrides sweep keeps its default."""
    with warnings.catch_warnings(action="ignore"):  # Hydra gives them when it runs the command
        return (loader or config_loader()).load_configuration(
            name, list(overrides), RunMode.MULTIRUN, validate_sweep_overrides=False
        )


def as_plain(composed: DictConfig) -> dict[str, Any]:
    """Resolved into JSON values, without the `hydra` node."""
    settings = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    if missing := sorted(OmegaConf.missing_keys(settings)):
        raise InputError(f"This config needs {' and '.join(f'{key}=...' for key in missing)} on the command line.")
    return _finite(OmegaConf.to_container(settings, resolve=True))


def refuse_unread(plain: Mapping[str, Any], composed: DictConfig, typed: Sequence[str]) -> None:
    """Runs would be told apart by a key that changes nothing. One that another setting refers to is read."""
    text = " ".join([OmegaConf.to_yaml(composed), *typed])
    for key in plain:
        if key not in Config.model_fields and not re.search(rf"\$\{{[^}}]*\b{re.escape(key)}\b", text):
            raise InputError(f"Nothing reads the setting {key}.{suggestion(key, Config.model_fields)} Leave it out.")


def means_default(override: str, composed: Mapping[str, Any]) -> bool:
    """Whether this is `key=null` for a setting to which null is no value. Code of the user's own may take None."""
    key, _, value = override.partition("=")
    if value.lower() != "null" or key.startswith(("+", "~")):
        return False
    field = dict(Config.dotted_fields()).get(key)
    if field and (field.default is not None or field.annotation is not Any):
        return field.default is not None
    group = composed.get(key.partition(".")[0])
    return isinstance(group, Mapping) and str(group.get("_target_")).startswith(("rs_lightning.", "torch.optim."))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
