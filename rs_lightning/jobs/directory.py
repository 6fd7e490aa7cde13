"""A run's directory belongs to one config, and to one process at a time."""

import hashlib
import json
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from rs_lightning.errors import InputError
from rs_lightning.files import read_json, write_json, write_text
from rs_lightning.jobs.settings import effective_settings

RUN_FORMAT = 1
RESULT, CHECKPOINTS, ERROR = "result.json", "checkpoints", "error.txt"
MARKER, _CONFIG, _LOCK = "run.json", "config.yaml", ".lock"
_NAMED_BY = ("head", "C", "batch_size", "imbalance", "seed")


def identity(config: Mapping[str, Any]) -> dict[str, Any]:
    """What must agree for two runs to be the same: the settings that matter, and the data files' content."""
    settings = {
        k: int(v) if isinstance(v, float) and v.is_integer() else v for k, v in effective_settings(config).items()
    }
    paths = {k: Path(str(v)).expanduser() for k, v in settings.items() if re.fullmatch(r"data\.(\w+_)?path", k)}
    for key in ("backbone.run", "continue_from"):
        if key in settings:  # a model's description holds the hash of its weights
            earlier = Path(str(settings[key])).expanduser()
            paths[key] = earlier / ("model.json" if (earlier / "model.json").exists() else "model/model.json")
    return settings | {f"the content of {key}": _fingerprint(path) for key, path in paths.items() if path.exists()}


def directory_name(settings: Mapping[str, Any]) -> str:
    """A job's directory in a sweep: its main settings for people, and a hash of all of them."""
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12]
    words = [f"{'' if key == 'head' else key}{settings[key]}" for key in _NAMED_BY if key in settings]
    return re.sub(r"[^\w.-]", "_", "-".join([*words, digest]))


@contextmanager
def claimed(directory: Path, config: Mapping[str, Any], settings: dict[str, Any], *, wait: bool) -> Iterator[str]:
    """Hold the directory for this config, and yield the run's lasting id."""
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / _LOCK).acquire(timeout=-1 if wait else 0)
    except Timeout:
        raise InputError(f"Another run is working in {directory}. Wait for it, or set another hydra.run.dir.") from None
    with lock:
        run_id = _earlier_id(directory, settings)
        if run_id is None:
            run_id = uuid.uuid4().hex[:12]
            write_json(directory / MARKER, {"format": RUN_FORMAT, "id": run_id, "settings": settings})
        if not (directory / RESULT).exists():
            write_text(directory / _CONFIG, yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True))
            (directory / ERROR).unlink(missing_ok=True)
            for scratch in directory.glob(f"**/.*.{'[0-9a-f]' * 8}.part"):  # left by a kill
                scratch.unlink()
        yield run_id


def discard_if_unused(directory: Path) -> None:
    """Remove what a run leaves when it is refused before training."""
    with suppress(OSError):
        ours = {MARKER, _CONFIG, _LOCK, ERROR} if (directory / MARKER).exists() else {_LOCK}
        if all(path.name in ours for path in directory.iterdir()):
            for name in ours:
                (directory / name).unlink(missing_ok=True)
            directory.rmdir()


def _earlier_id(directory: Path, settings: dict[str, Any]) -> str | None:
    """The id of this same run, if it has been here before. Raises rather than touch anyone else's files."""
    remedy = "Set another hydra.run.dir, or remove that directory."
    if not (directory / MARKER).exists():
        taken = [
            name for name in (RESULT, _CONFIG, ERROR, CHECKPOINTS, "model", "plots") if (directory / name).exists()
        ]
        if taken:
            raise InputError(f"{directory} already holds {taken[0]}, which this run would overwrite. {remedy}")
        return None
    earlier = read_json(directory / MARKER, RUN_FORMAT)
    before = earlier["settings"]
    differing = [key for key in {**before, **settings} if before.get(key) != settings.get(key)]
    if not differing:
        return earlier["id"]
    if any((directory / name).exists() for name in (RESULT, CHECKPOINTS, "model")):
        key = differing[0]
        raise InputError(
            f"{directory} holds a run with other settings ({key}: {before.get(key)} there, {settings.get(key)} here). "
            f"{remedy}"
        )
    return None


def _fingerprint(path: Path) -> str:
    """A file's hash. For a folder, whose images could take minutes to read, that of its names and sizes."""
    if path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    files = ((file.relative_to(path), file) for file in path.rglob("*") if file.is_file())
    listing = sorted((name.as_posix(), file.stat().st_size) for name, file in files if not name.name.startswith("."))
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()[:16]
