"""Building objects from plain configs that name a `_target_`, as Hydra does."""

import inspect
import pkgutil
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from rs_lightning.errors import InputError, suggestion

_OURS = re.compile(r"rs_lightning\.(backbones\.[A-Z]\w*|(heads\.)?[A-Z]\w*Head)")
_HYDRA_KEYS = {"_target_", "_args_", "_partial_", "_convert_", "_recursive_"}
TRUST_REMEDY = "If you trust the model's author, pass trust_code=True (--trust-code on the command line)."


def is_ours(target: str) -> bool:
    """Whether this is the import path of one of our backbones or heads."""
    return bool(_OURS.fullmatch(target))


def locate(target: object, *, trusted: bool = True) -> Callable[..., Any]:
    if not isinstance(target, str):
        raise InputError(f"_target_ must be an import path such as my_package.models.Net, got {target!r}.")
    if not trusted and not is_ours(target):
        raise InputError(
            f"This model is built by {target!r}, which is not part of rs_lightning, and loading would run that code. "
            + TRUST_REMEDY
        )
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot import _target_ {target!r}: {error}. Check the spelling, and that its module is installed "
            "or on PYTHONPATH."
        ) from error


def parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # some built-ins have no signature
        return {}


def completed(config: Mapping[str, Any], **offered: Any) -> dict[str, Any]:
    """The config, plus each offered argument that its target names and that the config leaves unset."""
    accepted = parameters(locate(config.get("_target_")))
    return {**config, **{k: v for k, v in offered.items() if k in accepted and config.get(k) is None}}


def build(config: Any, *, trusted: bool = True) -> Any:
    """Call each `_target_` in the config, innermost first. Untrusted configs may name our backbones and heads only."""
    if isinstance(config, list):
        return [build(item, trusted=trusted) for item in config]
    if not isinstance(config, Mapping):
        return config
    options = {k: build(v, trusted=trusted) for k, v in config.items() if k not in _HYDRA_KEYS}
    if "_target_" not in config:
        return options
    target = locate(config["_target_"], trusted=trusted)
    arguments = build(config.get("_args_", []), trusted=trusted)
    _check_call(target, config, arguments, options)
    return partial(target, *arguments, **options) if config.get("_partial_") else target(*arguments, **options)


def _check_call(target: Callable[..., Any], config: Mapping[str, Any], arguments: list, options: dict) -> None:
    accepted = parameters(target)
    if not accepted:
        return
    signature = inspect.signature(target)
    try:
        (signature.bind_partial if config.get("_partial_") else signature.bind)(*arguments, **options)
    except TypeError as error:
        hint = "".join(suggestion(name, accepted) for name in options if name not in accepted)
        raise InputError(f"{config['_target_']}: {error}.{hint} It takes: {', '.join(accepted)}.") from error
