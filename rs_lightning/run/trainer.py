"""From a config's `trainer` group to a Lightning Trainer."""

import math
import os
from collections.abc import Sequence
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging
from lightning.pytorch.loggers import CSVLogger, Logger
from lightning.pytorch.plugins import LayerSync
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from rs_lightning.config.settings import Config, TrainerGroup
from rs_lightning.config.targets import build
from rs_lightning.errors import InputError
from rs_lightning.run.batch_norm import WholeSyncBatchNorm
from rs_lightning.run.console import ProgressBar
from rs_lightning.run.folder import Folder
from rs_lightning.run.ranks.cluster import is_distributed, slurm_environment, started_by_slurm
from rs_lightning.stored.directory import CHECKPOINTS
from rs_lightning.training.best_epoch import BestEpoch
from rs_lightning.training.checkpoints import AtomicCheckpointIO
from rs_lightning.training.resuming import KeepCheckpoints, SeedEachEpoch, StopOnSignal


def make_trainer(
    config: Config,
    folder: Folder | None,
    examples: int,
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logger] = (),
) -> Trainer:
    """`examples` is the size of the training split. Without a folder it writes nothing, and cannot be resumed."""
    # A default is left out, since Lightning refuses a precision beside a plugin for it, and the like.
    changed = config.trainer.model_dump(exclude_defaults=True)
    given = {key: build(value) for key, value in changed.items() if value is not None}
    full, own = not given.get("barebones"), _listed(given.get("callbacks"))
    # SWA's average exists only at the end, so no earlier epoch may take its place.
    averaged = any(isinstance(callback, StochasticWeightAveraging) for callback in own)
    monitor = config.monitor if full and not averaged else None
    best = BestEpoch(monitor, config.patience)
    if folder:
        callbacks = [SeedEachEpoch(config.seed), StopOnSignal(folder.path / CHECKPOINTS), *callbacks]
        if given.get("enable_checkpointing", full):
            best = KeepCheckpoints(folder.path / CHECKPOINTS, monitor, config.patience)
        if (logger := given.get("logger", full)) is not False:  # the CSV log joins the user's own
            loggers = [*_listed(None if logger is True else logger), CSVLogger(folder.path, name="logs"), *loggers]
    plugins = [AtomicCheckpointIO(), *cluster_environment(config.trainer), *_listed(given.get("plugins"))]
    if config.trainer.sync_batchnorm and not any(isinstance(plugin, LayerSync) for plugin in plugins):
        plugins.append(WholeSyncBatchNorm())
    options = {
        "devices": 1,
        "max_epochs": epoch_count(config, examples),
        "num_sanity_val_steps": 0,
        "enable_model_summary": False,
        "default_root_dir": folder and folder.path,
        **given,
        "logger": list(loggers) or False,
        "enable_checkpointing": isinstance(best, KeepCheckpoints),
        "enable_progress_bar": False,
        "callbacks": [*callbacks, best, *[ProgressBar()] * bool(given.get("enable_progress_bar", full)), *own],
        "plugins": plugins,
    }
    try:
        trainer = Trainer(**options)
        if environment := getattr(trainer.strategy, "cluster_environment", None):  # or `fit` gives a traceback
            environment.validate_settings(trainer.num_devices, trainer.num_nodes)
        return trainer
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"Lightning refuses the trainer's settings: {error}") from error


def epoch_count(config: Config, examples: int) -> int:
    """`auto` is 20, or from 5 to 150 to bring the number of steps into the range `auto_steps`."""
    if config.epochs != "auto":
        return config.epochs
    fewest, most = (float(steps) / max(math.ceil(examples / config.batch_size), 1) for steps in config.auto_steps)
    return max(math.ceil(min(max(fewest, 20), most, 150)), 5)


def cluster_environment(trainer: TrainerGroup) -> list[ClusterEnvironment]:
    """Said outright, since Lightning would take any job under sbatch for one whose ranks srun has started."""
    if is_distributed(trainer) and started_by_slurm():
        return [slurm_environment()]
    return [] if is_distributed(trainer) and "TORCHELASTIC_RUN_ID" in os.environ else [LightningEnvironment()]


def _listed(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return [] if value is None else value if isinstance(value, list) else [value]
