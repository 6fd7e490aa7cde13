"""When two configs are the same run: they agree in every setting that can change the result, however it is spelled."""

import hashlib
import json
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from rs_lightning.config import CONF
from rs_lightning.config.fields import Trait
from rs_lightning.config.settings import Config

_FIELDS = dict(Config.dotted_fields())
_DEFAULTS = {key: field.default for key, field in _FIELDS.items() if not field.is_required()}
_CONTENT = "the content of "
LISTED_IMAGES = f"{_CONTENT}data.image"  # it is compared only where both identities have it
_DATA_PATH = re.compile(r"data\.(\w+_)?path")
_EARLIER_RUNS = ("backbone.run", "continue_from")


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
    """The dotted settings that can change the result, each in one spelling. `config` may be nested, or incomplete."""
    flat = _DEFAULTS | {key: value for key, value in flatten(config).items() if value is not None}
    # Overrides alone name their head, and lack its `ignores`.
    ignored = flat["head.ignores"] or _shipped_heads().get(str(flat.get("head")), {}).get("ignores", [])
    unused = {key if key == "C" else f"head.{key}" for key in ignored}
    return {
        key: _spelled(key, value)
        for key, value in flat.items()
        if value is not None and key not in unused and Trait.COSMETIC not in _traits(key)
    }


def changes_rows(key: str) -> bool:
    """Whether this key of an identity may change which rows are held out."""
    traits = _traits(key.removeprefix(_CONTENT))
    return Trait.ROWS in traits and Trait.SAME_ROWS not in traits


def identity(config: Config) -> dict[str, Any]:
    """What a run's directory remembers: the effective settings, and the content of the files that they name."""
    settings = effective_settings(config.plain())
    paths = {key: Path(str(value)).expanduser() for key, value in settings.items() if _is_path(key)}
    for key in paths.keys() & _EARLIER_RUNS:  # a model's description holds the hash of its weights
        paths[key] /= "model.json" if (paths[key] / "model.json").exists() else "model/model.json"
    contents = {_CONTENT + key: _fingerprint(path) for key, path in paths.items() if path.exists()}
    return _without_defaults(settings) | contents


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The keys in which two identities differ, with the value in each."""
    one, other = _comparable(first), _comparable(second)
    keys = (key for key in one | other if key != LISTED_IMAGES or (key in one and key in other))
    differing = [key for key in keys if one.get(key) != other.get(key)]
    return {key: (one.get(key, _DEFAULTS.get(key)), other.get(key, _DEFAULTS.get(key))) for key in differing}


def digest(settings: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(_comparable(settings), sort_keys=True).encode()).hexdigest()[:12]


def _comparable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Paths are stored as they were typed, so that a project's folder may move."""
    given = _without_defaults(effective_settings(settings))
    return given | {key: str(Path(str(path)).expanduser().resolve()) for key, path in given.items() if _is_path(key)}


def _without_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    """So a setting that a later release adds leaves stored runs as they are."""
    return {key: value for key, value in settings.items() if value != _DEFAULTS.get(key)}


def _spelled(key: str, value: Any) -> Any:
    if Trait.UNORDERED in _traits(key):
        return sorted({str(name) for name in (value if isinstance(value, list) else [value])})
    if isinstance(value, list):
        return [_spelled(key, item) for item in value]
    if key == "head._target_" and isinstance(value, str):
        return value.replace("rs_lightning.heads.", "rs_lightning.")
    return int(value) if isinstance(value, float) and value.is_integer() else value


@cache
def _traits(key: str) -> set[Trait]:
    """A key has its group's too."""
    fields = (_FIELDS[name] for name in (key, key.partition(".")[0]) if name in _FIELDS)
    return {mark for field in fields for mark in field.metadata if isinstance(mark, Trait)}


def _is_path(key: str) -> bool:
    return key in _EARLIER_RUNS or bool(_DATA_PATH.fullmatch(key))


@cache
def _shipped_heads() -> dict[str, dict[str, Any]]:
    return {path.stem: yaml.safe_load(path.read_bytes()) for path in CONF.glob("head/*.yaml")}


def _fingerprint(path: Path) -> str:
    """A file's hash. For a folder, whose images could take minutes to read, that of its names and sizes."""
    if path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    files = ((file.relative_to(path), file) for file in path.rglob("*") if file.is_file())
    listing = sorted((name.as_posix(), file.stat().st_size) for name, file in files if not name.name.startswith("."))
    return listing_fingerprint(listing)


def listing_fingerprint(listing: list[Any]) -> str:
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()[:16]
