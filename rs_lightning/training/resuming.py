"""Callbacks that make a run stoppable, and make a resumed run equal the uninterrupted one."""

import signal
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer, seed_everything
from lightning.pytorch.callbacks import Checkpoint
from torch.optim.lr_scheduler import ReduceLROnPlateau
from torch.utils.data import DistributedSampler

from rs_lightning.errors import InputError, Interrupted
from rs_lightning.training.best_epoch import BestEpoch
from rs_lightning.training.checkpoints import DamagedCheckpoint, read_checkpoint

BEST, LAST, INTERRUPTED = "best.ckpt", "last.ckpt", "interrupted.ckpt"
_MOST_EPOCHS = 10**6
_STEPS_BETWEEN_VOTES = 8  # asking all ranks whether to stop makes a GPU wait for the host


class KeepCheckpoints(BestEpoch, Checkpoint):
    """Writes last.ckpt at each epoch's end, and keeps the best epoch in best.ckpt."""

    def __init__(self, directory: Path, monitor: str | None, patience: int | None) -> None:
        super().__init__(monitor, patience)
        self.directory = directory
        self._plateau_metric: float | None = None
        self._stopping = False  # Lightning's own checkpoint forgets that a callback asked to stop
        self._trained = False

    def keep(self, trainer: Trainer, module: LightningModule) -> None:
        # Not the weights alone: only a whole checkpoint gets the averaged weights that an EMA callback validated.
        trainer.save_checkpoint(self.directory / BEST, weights_only=False)

    def restore(self, trainer: Trainer, module: LightningModule) -> int:
        path = self.directory / (LAST if self.best_epoch is None else BEST)
        # A run that resumed at its end has not been given an EMA callback's average, which the checkpoint holds.
        if self.best_epoch is None and (self._trained or not path.exists()):
            return trainer.current_epoch
        checkpoint = read_checkpoint(path)
        module.load_state_dict(checkpoint["state_dict"])
        return checkpoint["epoch"] + 1

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._plateau_metric = None
        for config in trainer.lr_scheduler_configs:
            due = config.interval == "epoch" and (trainer.current_epoch + 1) % config.frequency == 0
            if due and config.reduce_on_plateau and config.monitor in trainer.callback_metrics:
                self._plateau_metric = float(trainer.callback_metrics[config.monitor])
        self._stopping, self._trained = trainer.should_stop, True
        trainer.save_checkpoint(self.directory / LAST, weights_only=False)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        in_step = trainer.strategy.broadcast(trainer.global_step) == trainer.global_step
        if not trainer.strategy.reduce_boolean_decision(in_step):
            raise InputError(
                "The nodes resumed from different checkpoints. Give them one hydra.run.dir on a shared disk."
            )
        # Lightning steps a plateau scheduler after the epoch's checkpoint is written, so on resuming it lags a step.
        for config in trainer.lr_scheduler_configs:
            if isinstance(config.scheduler, ReduceLROnPlateau) and self._plateau_metric is not None:
                config.scheduler.step(self._plateau_metric)
        trainer.should_stop |= self._stopping

    def state_dict(self) -> dict[str, Any]:
        best = {"best_score": self.best_score, "best_epoch": self.best_epoch}
        return best | {"waited": self.waited, "stopping": self._stopping, "plateau_metric": self._plateau_metric}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best_score, self.best_epoch, self.waited = state["best_score"], state["best_epoch"], state["waited"]
        self._plateau_metric, self._stopping = state["plateau_metric"], state["stopping"]


def sound_checkpoint(path: Path) -> dict[str, Any] | None:
    """None if it is missing or damaged."""
    try:
        return read_checkpoint(path) if path.exists() else None
    except DamagedCheckpoint:
        warnings.warn(f"{path} is damaged, so the run does without it.", stacklevel=2)
        return None


def resume_point(directory: Path, epochs: int | None) -> Path | None:
    """The checkpoint from which a run of `epochs` ends as if nothing had happened, if there is one."""
    if (last := sound_checkpoint(directory / LAST)) is None:
        return None
    # SWA's average replaces the weights after the last checkpoint is written.
    if "StochasticWeightAveraging" in last["callbacks"] and last["epoch"] + 1 == epochs:
        return None
    if (best_epoch := last["callbacks"].get("KeepCheckpoints", {}).get("best_epoch")) is not None:
        best = sound_checkpoint(directory / BEST)
        # A later one was written just before a stop, and resuming writes it again.
        if best is None or best["epoch"] < best_epoch:
            return None
    return directory / LAST


class SeedEachEpoch(Callback):
    """Dropout, augmentation and shuffling depend on the seed, the epoch and the rank, not on what ran before."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        entropy = np.random.SeedSequence([self.seed, trainer.current_epoch, trainer.global_rank])
        seed_everything(int(entropy.generate_state(1)[0]), verbose=False)
        if isinstance(sampler := getattr(trainer.train_dataloader, "sampler", None), DistributedSampler):
            sampler.seed = self.seed * _MOST_EPOCHS % 2**63  # the same on all ranks; it adds the epoch
        # Lightning opens the loader before this hook in the first epoch that it runs and after it in the others, and a
        # DataLoader draws a seed on opening. Opening it here makes every epoch alike.
        fetcher = getattr(trainer.fit_loop, "_data_fetcher", None)  # private: without it, only exact resuming is lost
        if fetcher is not None and (trainer.current_epoch == 0 or getattr(trainer.fit_loop, "is_resuming", False)):
            iter(fetcher)


class StopOnSignal(Callback):
    """On SIGTERM or Ctrl-C at any rank, all ranks finish the step, save interrupted.ckpt and exit.

    This replaces Lightning's handlers, which exit with status 0, and hang or do nothing under DDP.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.received = 0

    def on_sanity_check_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.on_train_start(trainer, module)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._note)  # Lightning restores the earlier handlers when `fit` ends

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        if trainer.world_size == 1 or index % _STEPS_BETWEEN_VOTES == 0:
            self._stop_if_asked(trainer)

    def on_validation_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        if trainer.world_size == 1 and not trainer.sanity_checking:
            self._stop_if_asked(trainer)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._stop_if_asked(trainer)

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        if self.received and isinstance(exception, Exception):  # the signal reached a loader's worker or a peer too
            raise Interrupted(self.received)

    def _note(self, number: int, frame: object) -> None:
        if self.received == number == signal.SIGINT:
            raise Interrupted(number)
        self.received = number

    def _stop_if_asked(self, trainer: Trainer) -> None:
        number = self.received
        if trainer.world_size > 1:
            vote = torch.tensor(number, device=trainer.strategy.root_device)
            torch.distributed.all_reduce(vote, torch.distributed.ReduceOp.MAX)
            number = int(vote)
        if number:
            # Not last.ckpt: Lightning cannot resume exactly from the middle of an epoch.
            trainer.save_checkpoint(self.directory / INTERRUPTED, weights_only=False)
            raise Interrupted(number)
