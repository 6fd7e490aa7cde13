"""How far a run got before, and whether it still has what it wrote. Its checkpoints, logs and plots may be deleted."""

import hashlib
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rs_lightning.config.settings import Config
from rs_lightning.errors import InputError
from rs_lightning.stored.directory import LEARNED, MARKER, RESULT, RESULT_FORMAT, read_marker
from rs_lightning.stored.files import read_json, write_json

DESCRIPTION, WEIGHTS = "model/model.json", "model/weights.safetensors"
# What scoring a model again cannot tell.
_OF_TRAINING = ("tested_epoch", "mean_batch_prior", "mix_movement", "training_seconds", "versions")
_ANY_FORMAT = 2**31  # only the hash of the weights is read from model.json


@dataclass(frozen=True)
class Progress:
    lost: list[str]  # the files of a whole run that are missing or changed
    has_weights: bool  # there are saved weights, and no file says that the run wrote other ones
    training: dict[str, Any] | None  # if the run has ended before: what its result said of the training
    nll: float | None  # and its test score


def read_progress(directory: Path) -> Progress:
    """Without a list of files in run.json, the result and the model vouch for themselves."""
    marker, result = read_marker(directory), readable_result(directory)
    description, files = _readable(directory / DESCRIPTION, _ANY_FORMAT), marker.get("files", {})
    found = _digest(directory / WEIGHTS)
    has_weights = found is not None and files.get(WEIGHTS, (description or {}).get("weights_sha256")) in (found, None)
    sound = {name: _digest(directory / name) == digest for name, digest in files.items()}
    sound = sound or {RESULT: bool(result), DESCRIPTION: bool(description), WEIGHTS: has_weights}
    ending = marker.get("ending") or (_ending(result) if result else {})
    return Progress([name for name in sound if not sound[name]], has_weights, ending.get("training"), ending.get("nll"))


def record_finish(directory: Path, result: Mapping[str, Any]) -> None:
    """Note in run.json what the run wrote and how it ended."""
    paths = [directory / name for name in (RESULT, DESCRIPTION, WEIGHTS)]
    paths += [*directory.glob(LEARNED), *sorted(directory.glob("predictions/[!.]*.csv"))]
    files = {path.relative_to(directory).as_posix(): _digest(path) for path in paths}
    write_json(directory / MARKER, read_marker(directory) | {"files": files, "ending": _ending(result)})


def keep_aside(directory: Path, lost: list[str]) -> None:
    """A changed file may hold its owner's edits. A damaged result must not mark the run as finished."""
    for path in (directory / name for name in lost):
        if path.exists() and not path.is_symlink() and path.resolve().is_relative_to(directory.resolve()):
            (shutil.move if path.name == RESULT else shutil.copy)(path, path.with_suffix(".damaged"))


def readable_result(directory: Path) -> dict[str, Any] | None:
    """Raises for a later release's result, which is not ours to mend."""
    result = _readable(directory / RESULT, RESULT_FORMAT)
    return result if result and isinstance(result.get("test"), dict) and "trained" in result["test"] else None


def with_scored_mixes(config: Config, result: Mapping[str, Any] | None) -> tuple[Config, bool]:
    """The config with the test mixes that the result has too, so that none is lost, and whether it asks for more."""
    scored = [float(ratio) for ratio in (result or {}).get("test_mixes", ())]
    new = [ratio for ratio in config.test_mixes if ratio not in scored]
    return config.model_copy(update={"test_mixes": scored + new}) if scored else config, bool(new)


def _ending(result: Mapping[str, Any]) -> dict[str, Any]:
    return {"training": {key: result.get(key) for key in _OF_TRAINING}, "nll": result["test"]["trained"]["nll"]}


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
