"""Stage 4: train the model, from wherever its folder left off, and keep the weights to test."""

import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
from lightning.pytorch import Callback, LightningDataModule, Trainer
from lightning.pytorch.loggers import Logger
from torch import Tensor, nn

from rs_lightning.backbones.rebuilding import load_weights
from rs_lightning.config.settings import Config
from rs_lightning.errors import InputError
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.run.assembling import assemble
from rs_lightning.run.folder import Folder
from rs_lightning.run.provenance import provenance
from rs_lightning.run.ranks.cluster import leads
from rs_lightning.run.trainer import make_trainer
from rs_lightning.run.values import Examples, Fitted
from rs_lightning.stored.directory import CHECKPOINTS
from rs_lightning.stored.finished import WEIGHTS
from rs_lightning.training.best_epoch import BestEpoch, StopAfter
from rs_lightning.training.checkpoints import read_checkpoint
from rs_lightning.training.classifier import Classifier
from rs_lightning.training.history import PriorHistory, Trace
from rs_lightning.training.resuming import BEST, INTERRUPTED, LAST, resume_point, sound_checkpoint


def fit(
    config: Config,
    model: SavedModel,
    data: Examples,
    folder: Folder | None,
    trackers: Sequence[Logger] = (),
    like: Fitted | None = None,
) -> Fitted:
    """Only the first rank gets the weights to test. `like` is a validated network, whose schedule this one repeats."""
    first, history = leads(config.trainer), PriorHistory()
    callbacks: list[Callback] = [history]
    if like:
        config = _unvalidated(config, like)
        callbacks.append(StopAfter(like.training["tested_epoch"]))
    trainer = make_trainer(config, folder, sum(data.counts["train"]), callbacks, trackers)
    classifier, module, splits = assemble(config, model, data, trainer.strategy.root_device)
    checkpoint = resume_point(folder.path / CHECKPOINTS, trainer.max_epochs) if folder else None
    saved = None if data.more else model  # the saved weights are the last network's
    if folder and (training := _earlier_training(folder, saved, classifier, can_resume=checkpoint is not None)):
        if first:
            print("Training has ended before, so its weights are scored again.")
        return Fitted(model, classifier, module, splits, data, trainer, training, trace=None)

    if checkpoint and folder and folder.began_earlier and data.encoder.kind == "table":
        _load(classifier, read_checkpoint(checkpoint)["state_dict"], folder)  # a few kinds of column are read otherwise
    versions = provenance() if folder and first else None
    seconds = _train(trainer, classifier, module, folder, checkpoint)
    (best,) = (callback for callback in trainer.callbacks if isinstance(callback, BestEpoch))  # type: ignore[attr-defined]
    if folder and first:
        (folder.path / CHECKPOINTS / INTERRUPTED).unlink(missing_ok=True)
        if best.out_of_patience:
            print(
                f"Stopped after epoch {trainer.current_epoch}: no better {best.monitor} in {best.waited} validations."
            )
    trace = history.traces.get("head", Trace())
    training = {
        "mean_batch_prior": trace.epoch_mean(),
        "mix_movement": trace.movement(),
        "tested_epoch": best.restore(trainer, classifier) if first else best.epoch(trainer),
        "training_seconds": seconds,
        "versions": versions,
    }
    return Fitted(model, classifier, module, splits, data, trainer, training, trace)


def _unvalidated(config: Config, like: Fitted) -> Config:
    """Its validation rows are among its training rows. Only a user's own callback or scheduler may need the scores."""
    watched = "callbacks" in config.trainer.plain() or config.scheduler.name == "custom"
    trainer = config.trainer.model_copy(update={} if watched else {"limit_val_batches": 0})
    return config.model_copy(update={"epochs": like.trainer.max_epochs, "monitor": None, "trainer": trainer})


def _train(
    trainer: Trainer, classifier: Classifier, module: LightningDataModule, folder: Folder | None, start: Path | None
) -> float:
    """Returns the seconds that it took."""
    if start and trainer.is_global_zero:
        print(f"Resuming from {start}")
    if folder and not start and (folder.progress.training or (folder.path / CHECKPOINTS / LAST).exists()):
        warnings.warn(
            f"No checkpoint in {folder.path} can give this run's result, so it trains from the start.", stacklevel=2
        )
    began = time.perf_counter()
    trainer.fit(classifier, datamodule=module, ckpt_path=start)
    return round(time.perf_counter() - began, 2)


def _earlier_training(
    folder: Folder, model: SavedModel | None, classifier: Classifier, *, can_resume: bool
) -> dict[str, Any] | None:
    """If training has ended before, load the weights that it chose, and return what result.json says of it.

    A run without a result resumes instead if it can, which also gives it the history for its plots.
    """
    training = folder.progress.training
    if training is None and can_resume:
        return None
    if model and folder.progress.has_weights:
        with suppress(safetensors.SafetensorError):
            whole = nn.ModuleDict({"backbone": model.backbone, "head": model.head})
            _load(whole, safetensors.torch.load_file(folder.path / WEIGHTS), folder)
            return training or {"mean_batch_prior": None, "tested_epoch": None, "training_seconds": 0.0}
    best = training and sound_checkpoint(folder.path / CHECKPOINTS / BEST)
    if training and best and best["epoch"] + 1 == training["tested_epoch"]:
        _load(classifier, best["state_dict"], folder)
        return training
    return None


def _load(module: nn.Module, state: dict[str, Tensor], folder: Folder) -> None:
    try:
        load_weights(module, state)
    except RuntimeError as error:
        remedy = "Use the release that began it" if folder.began_earlier else "Restore the backbone's code"
        raise InputError(
            f"The weights in {folder.path} do not fit the model that its settings build ({str(error)[:300]}). "
            f"{remedy}, or set another hydra.run.dir."
        ) from error
