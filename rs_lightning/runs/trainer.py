"""From a config's `trainer` group to a Lightning Trainer."""

import math
import os
from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging
from lightning.pytorch.loggers import CSVLogger, Logger
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from rs_lightning.errors import InputError
from rs_lightning.jobs.cluster import is_distributed, started_by_slurm
from rs_lightning.jobs.directory import CHECKPOINTS
from rs_lightning.jobs.settings import Job
from rs_lightning.runs.console import ProgressBar
from rs_lightning.targets import build
from rs_lightning.training.best_epoch import BestEpoch
from rs_lightning.training.checkpoints import AtomicCheckpointIO
from rs_lightning.training.resuming import KeepCheckpoints, SeedEachEpoch, StopOnSignal


def make_trainer(
    job: Job, examples: int, callbacks: Sequence[Callback] = (), loggers: Sequence[Logger] = ()
) -> Trainer:
    """`examples` is the size of the training split. The `callbacks` and `loggers` join those that every run has."""
    config = job.config
    given = {key: build(value) for key, value in config["trainer"].items() if value is not None}
    bare = given.get("barebones", False)
    callbacks = [SeedEachEpoch(config["seed"]), StopOnSignal(job.directory / CHECKPOINTS), *callbacks]
    own = _listed(given.get("callbacks"))
    # SWA's average exists only at the end, so no earlier epoch may take its place.
    averaged = any(isinstance(callback, StochasticWeightAveraging) for callback in own)
    monitor, patience = None if averaged or bare else config["monitor"], config.get("patience")
    if checkpointing := given.pop("enable_checkpointing", not bare):
        plain = not own and "val_check_interval" not in given
        callbacks.append(KeepCheckpoints(job.directory / CHECKPOINTS, monitor, patience, best_resumes=plain))
    else:
        callbacks.append(BestEpoch(monitor if patience else None, patience))
    if given.pop("enable_progress_bar", not bare):
        callbacks.append(ProgressBar())
    options = {
        "devices": 1,
        "max_epochs": epoch_count(config["epochs"], examples, config["batch_size"], config.get("auto_steps")),
        "num_sanity_val_steps": 0,
        "enable_model_summary": False,
        "default_root_dir": job.directory,
        **given,
        "logger": [*_own_loggers(job, given.get("logger", not bare)), *loggers] or False,
        "enable_checkpointing": checkpointing,
        "enable_progress_bar": False,
        "callbacks": callbacks + own,
        "plugins": [AtomicCheckpointIO(), *_cluster(config["trainer"]), *_listed(given.get("plugins"))],
    }
    if torch.are_deterministic_algorithms_enabled():  # left on by the sweep's previous job
        options.setdefault("deterministic", False)
    torch.backends.cudnn.benchmark = False
    try:
        trainer = Trainer(**options)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"Lightning refuses the trainer's settings: {error}") from error
    torch.backends.cudnn.deterministic = not torch.backends.cudnn.benchmark  # the same seed gives the same result
    return trainer


def epoch_count(epochs: int | str, examples: int, batch_size: int, steps: Sequence[float] | None = None) -> int:
    """`auto` is 20, or from 5 to 150 to bring the number of steps into the range `steps`."""
    if epochs != "auto":
        return int(epochs)
    fewest, most = (count / max(math.ceil(examples / batch_size), 1) for count in steps or (1000, math.inf))
    return min(max(math.ceil(min(max(fewest, 20), most)), 5), 150)


def _own_loggers(job: Job, given: Any) -> list[Logger]:
    """The CSV log joins the user's own loggers. Only `trainer.logger=false` does without it."""
    if given is False:
        return []
    return [*_listed(None if given is True else given), CSVLogger(job.directory, name="logs")]


def _cluster(trainer: dict[str, Any]) -> list[Any]:
    """Said outright, since Lightning would take any job under sbatch for one whose ranks srun has started."""
    if is_distributed(trainer) and started_by_slurm():
        return [SLURMEnvironment(auto_requeue=False)]
    return [] if is_distributed(trainer) and "TORCHELASTIC_RUN_ID" in os.environ else [LightningEnvironment()]


def _listed(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return [] if value is None else value if isinstance(value, list) else [value]
