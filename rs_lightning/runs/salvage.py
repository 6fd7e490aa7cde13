"""What a run can still use of its checkpoints and its saved weights. Every rank comes to the same answer."""

import shutil
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor, nn

from rs_lightning.backbones.rebuilding import load_weights
from rs_lightning.errors import InputError
from rs_lightning.files import replacing
from rs_lightning.jobs.directory import CHECKPOINTS
from rs_lightning.jobs.finished import WEIGHTS, earlier_ending, has_weights
from rs_lightning.jobs.settings import Job
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.training.checkpoints import DamagedCheckpoint, read_checkpoint
from rs_lightning.training.classifier import Classifier
from rs_lightning.training.resuming import BEST, LAST


class Salvage:
    def __init__(self, job: Job, epochs: int | None) -> None:
        self.directory = job.directory
        self.ending = earlier_ending(job.directory)
        self.last_path, self.best_path = (job.directory / CHECKPOINTS / name for name in (LAST, BEST))
        self.last, self.best = _sound(self.last_path), _sound(self.best_path)
        self.validates_mid_epoch = job.config["trainer"].get("val_check_interval") is not None
        # SWA's average replaces the weights after the last checkpoint is written.
        if self.last and "StochasticWeightAveraging" in self.last["callbacks"] and self.last["epoch"] + 1 == epochs:
            self.last = None

    def trained_weights(self, whole: SavedModel, model: Classifier) -> dict[str, Any] | None:
        """If training has ended before, load the weights that it chose, and return what result.json says of it.

        A run without a result resumes instead if it can, which also gives it the history for its plots.
        """
        if self.ending is None and self._last_resumes():
            return None
        unknown = {"tested_epoch": self.best and self.best["epoch"] + 1, "mean_batch_prior": None}
        training = self.ending["training"] if self.ending else unknown | {"training_seconds": 0.0}
        if has_weights(self.directory):
            with suppress(safetensors.SafetensorError):
                modules = nn.ModuleDict({"backbone": whole.backbone, "head": whole.head})
                self._load(modules, safetensors.torch.load_file(self.directory / WEIGHTS))
                return training
        for path, found in ((self.best_path, self.best), (self.last_path, self._last_is_tested() and self.last)):
            if self.ending and found and found["epoch"] + 1 == training["tested_epoch"]:
                self._load(model, read_checkpoint(path)["state_dict"])
                return training
        return None

    def resume_point(self, *, repair: bool) -> Path | None:
        """The checkpoint from which training ends as if nothing had happened. With `repair`, one replaces its twin."""
        if self._last_resumes():
            if repair and not self._best_is_there():
                _copy(self.last_path, self.best_path)
            return self.last_path
        if self.best and _state(self.best).get("best_resumes"):
            if repair:
                _copy(self.best_path, self.last_path)
            return self.best_path
        if self.ending or self.last_path.exists():
            warnings.warn(
                f"No checkpoint in {self.last_path.parent} can give this run's result, so it trains from the start.",
                stacklevel=2,
            )
        return None

    def _last_resumes(self) -> bool:
        return self.last is not None and (self._best_is_there() or self._last_is_tested())

    def _best_is_there(self) -> bool:
        """A later one was written just before a stop, and resuming writes it again."""
        wanted = _state(self.last).get("best_epoch")
        return wanted is None or (self.best is not None and self.best["epoch"] >= wanted)

    def _last_is_tested(self) -> bool:
        wanted = _state(self.last).get("best_epoch")
        return self.last is not None and (
            wanted is None or (wanted == self.last["epoch"] and not self.validates_mid_epoch)
        )

    def _load(self, module: nn.Module, state: dict[str, Tensor]) -> None:
        try:
            load_weights(module, state)
        except RuntimeError as error:
            raise InputError(
                f"The weights in {self.directory} do not fit the model that its settings build ({str(error)[:300]}). "
                "Restore the backbone's code, or set another hydra.run.dir."
            ) from error


def _sound(path: Path) -> dict[str, Any] | None:
    """Where a checkpoint stands, without its weights. None if it is missing or damaged."""
    if not path.exists():
        return None
    try:
        checkpoint = read_checkpoint(path)
    except DamagedCheckpoint:
        warnings.warn(f"{path} is damaged, so the run does without it.", stacklevel=2)
        return None
    return {"epoch": checkpoint["epoch"], "callbacks": checkpoint.get("callbacks", {})}


def _state(checkpoint: dict[str, Any] | None) -> dict[str, Any]:
    return checkpoint["callbacks"].get("KeepCheckpoints", {}) if checkpoint else {}


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as scratch:
        shutil.copyfile(source, scratch)
