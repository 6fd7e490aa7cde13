"""Whether a finished run still has what it wrote. Checkpoints, logs and plots are its owner's to delete."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rs_lightning.errors import InputError
from rs_lightning.files import read_json, write_json
from rs_lightning.jobs.directory import MARKER, RESULT, RUN_FORMAT
from rs_lightning.jobs.settings import RESULT_FORMAT

DESCRIPTION, WEIGHTS = "model/model.json", "model/weights.safetensors"
_OF_TRAINING = ("tested_epoch", "mean_batch_prior", "training_seconds")  # what scoring a model again cannot tell
_ANY_FORMAT = 2**31  # only the hash of the weights is read from model.json


def record_finish(directory: Path, result: Mapping[str, Any]) -> None:
    """Note in run.json what the run wrote and how it ended."""
    paths = [directory / name for name in (RESULT, DESCRIPTION, WEIGHTS)]
    paths += sorted(directory.glob("predictions/[!.]*.csv"))
    files = {path.relative_to(directory).as_posix(): _digest(path) for path in paths}
    write_json(directory / MARKER, _marker(directory) | {"files": files, "ending": ending_of(result)})


def ending_of(result: Mapping[str, Any]) -> dict[str, Any]:
    return {"training": {key: result.get(key) for key in _OF_TRAINING}, "nll": result["test"]["trained"]["nll"]}


def earlier_ending(directory: Path) -> dict[str, Any] | None:
    """How the run ended, if it is known to have finished."""
    result = readable_result(directory)
    return _marker(directory).get("ending") or (result and ending_of(result))


def lost_files(directory: Path) -> list[str]:
    """Those that are missing or changed. Without a list in run.json, the result and the model vouch for themselves."""
    if files := _marker(directory).get("files"):
        return [name for name, digest in files.items() if _digest(directory / name) != digest]
    description = _readable(directory / DESCRIPTION, _ANY_FORMAT)
    sound = {RESULT: readable_result(directory), DESCRIPTION: description, WEIGHTS: has_weights(directory)}
    return [name for name, found in sound.items() if not found]


def has_weights(directory: Path) -> bool:
    """Whether there are saved weights, and no file says that the run wrote other ones."""
    description = _readable(directory / DESCRIPTION, _ANY_FORMAT) or {}
    expected = _marker(directory).get("files", {}).get(WEIGHTS) or description.get("weights_sha256")
    found = _digest(directory / WEIGHTS)
    return found is not None and expected in (found, None)


def readable_result(directory: Path) -> dict[str, Any] | None:
    """Raises for a later release's result, which is not ours to mend."""
    result = _readable(directory / RESULT, RESULT_FORMAT)
    return result if result and isinstance(result.get("test"), dict) and "trained" in result["test"] else None


def _marker(directory: Path) -> dict[str, Any]:
    """A node that shares no disk with the first has none."""
    return read_json(directory / MARKER, RUN_FORMAT) if (directory / MARKER).exists() else {}


def _readable(path: Path, newest_format: int) -> dict[str, Any] | None:
    try:
        return read_json(path, newest_format)
    except InputError as error:
        if isinstance(error.__cause__, ValueError | FileNotFoundError):
            return None
        raise


def _digest(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
