"""A run's directory belongs to one config, and to one process at a time."""

import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from rs_lightning.config.identity import differences, digest
from rs_lightning.config.settings import Config
from rs_lightning.errors import InputError
from rs_lightning.stored.files import read_json, write_json, write_text
from rs_lightning.stored.migrations.configs import current_config

RUN_FORMAT, RESULT_FORMAT = 2, 1
FIRST_RUN_FORMAT = 1  # of the first two releases
MARKER, CONFIG, RESULT, CHECKPOINTS, ERROR = "run.json", "config.yaml", "result.json", "checkpoints", "error.txt"
CANDIDATES = "candidates"  # the checkpoints and logs of each network that a grouped run chooses from
REFITS = "refits"  # the same for the networks that learn held-out rows too
LEARNED = "learned.npz"
REJECTED = "rejected.txt"  # why the saved model is not the tested one. The checkpoints lack the same.
_LOCK = ".lock"
_NAMED_BY = ("head", "C", "batch_size", "imbalance", "seed")


def read_marker(directory: Path) -> dict[str, Any]:
    return read_json(directory / MARKER, RUN_FORMAT)


def stored_identity(directory: Path) -> dict[str, Any]:
    return current_config(read_marker(directory)["settings"])


def place_in_sweep(sweep: Path, identity: Mapping[str, Any]) -> Path:
    """The directory that holds this run, or else a new one, named by its main settings and a hash of all of them."""
    words = (f"{'' if key == 'head' else key}{identity[key]}" for key in _NAMED_BY if key in identity)
    name = re.sub(r"[^\w.-]", "_", "-".join(words))
    if not (own := sweep / f"{name}-{digest(identity)}").exists():
        # The hash differs between releases, and once the data has moved.
        for marker in sorted(sweep.glob(f"{name}-*/{MARKER}")):
            if not differences(stored_identity(marker.parent), identity):
                return marker.parent
    return own


def earlier_configs(directories: Iterable[Path]) -> list[dict[str, Any]]:
    """The stored configs of the runs here that have trained under one of the first two releases."""
    found = []
    for directory in filter(_has_trained, directories):
        with suppress(OSError, InputError, TypeError, ValueError, yaml.YAMLError):  # a damaged file says nothing
            if read_marker(directory)["format"] == FIRST_RUN_FORMAT:
                found.append(dict(yaml.safe_load((directory / CONFIG).read_bytes())))
    return found


@contextmanager
def claimed(directory: Path, config: Config, identity: Mapping[str, Any], *, wait: bool) -> Iterator[str]:
    """Hold the directory for this config, and yield the run's lasting id."""
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / _LOCK).acquire(timeout=0)
    except Timeout:
        taken = f"Another run is working in {directory}."
        if not wait:
            raise InputError(f"{taken} Wait for it, or set another hydra.run.dir.") from None
        print(f"{taken} Waiting for it.", flush=True)
        lock = FileLock(directory / _LOCK).acquire()
    with lock:
        if not _holds(directory, identity):
            write_json(directory / MARKER, {"format": RUN_FORMAT, "id": uuid.uuid4().hex[:12], "settings": identity})
            write_text(directory / CONFIG, yaml.safe_dump(config.plain(), sort_keys=False, allow_unicode=True))
        if (directory / REJECTED).exists():
            raise InputError((directory / REJECTED).read_text(encoding="utf-8"))
        (directory / ERROR).unlink(missing_ok=True)
        for scratch in directory.glob(f"**/.*.{'[0-9a-f]' * 8}.part"):  # left by a kill
            scratch.unlink()
        yield read_marker(directory)["id"]


def discard_if_unused(directory: Path) -> None:
    """Remove what a run leaves when it is refused before training."""
    with suppress(OSError):
        ours = {MARKER, CONFIG, _LOCK, ERROR} if (directory / MARKER).exists() else {_LOCK}
        if all(path.name in ours for path in directory.iterdir()):
            for name in ours:
                (directory / name).unlink(missing_ok=True)
            directory.rmdir()


def _holds(directory: Path, identity: Mapping[str, Any]) -> bool:
    """Whether this same run has been here before. Raises rather than touch anyone else's files."""
    remedy = "Set another hydra.run.dir, or remove that directory."
    if not (directory / MARKER).exists():
        for name in (RESULT, CONFIG, ERROR, CHECKPOINTS, CANDIDATES, REFITS, LEARNED, REJECTED, "model", "plots"):
            if (directory / name).exists():
                raise InputError(f"{directory} already holds {name}, which this run would overwrite. {remedy}")
        return False
    differing = differences(stored_identity(directory), identity)
    if differing and _has_trained(directory):
        key, (there, here) = next(iter(differing.items()))
        raise InputError(f"{directory} holds a run with other settings ({key}: {there} there, {here} here). {remedy}")
    return not differing


def _has_trained(directory: Path) -> bool:
    return any((directory / name).exists() for name in (RESULT, CHECKPOINTS, CANDIDATES, "model"))
