"""Choosing the epoch to keep by a validation metric, and stopping when none is better."""

import math
from copy import deepcopy
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from rs_lightning.errors import InputError
from rs_lightning.vocabulary import LOWER_IS_BETTER


class BestEpoch(Callback):
    """Keeps the weights with the best `monitor` in memory, and stops after `patience` validations without a better one.

    Ties go to the later epoch, where ModelCheckpoint keeps the earlier: a rare class's few validation examples often
    give a perfect score long before training ends. A tie still uses up patience.
    """

    def __init__(self, monitor: str | None, patience: int | None = None) -> None:
        self.monitor, self.patience = monitor, patience
        self.best_score = -math.inf
        self.best_epoch: int | None = None
        self.waited = 0
        self._weights: dict[str, Any] = {}

    @property
    def out_of_patience(self) -> bool:
        return self.patience is not None and self.waited >= self.patience

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self.monitor is None or trainer.sanity_checking:
            return
        if self.monitor not in trainer.callback_metrics:
            raise InputError(
                f"monitor={self.monitor} is not logged. Choose from: {', '.join(trainer.callback_metrics)}."
            )
        score = float(trainer.callback_metrics[self.monitor]) * (-1 if self.monitor.endswith(LOWER_IS_BETTER) else 1)
        score = trainer.strategy.broadcast(score)  # a metric of the user's own may differ between ranks
        self.waited = 0 if score > self.best_score else self.waited + 1
        trainer.should_stop |= self.out_of_patience
        if score >= self.best_score:
            self.best_score, self.best_epoch = score, trainer.current_epoch
            self.keep(trainer, module)

    def keep(self, trainer: Trainer, module: LightningModule) -> None:
        self._weights = deepcopy(module.state_dict())

    def epoch(self, trainer: Trainer) -> int:
        """After `fit`: the best epoch or else the last, from 1."""
        return trainer.current_epoch if self.best_epoch is None else self.best_epoch + 1

    def restore(self, trainer: Trainer, module: LightningModule) -> int:
        """Give the module that epoch's weights, and return it."""
        if self.best_epoch is not None:
            module.load_state_dict(self._weights)
        return self.epoch(trainer)


class StopAfter(Callback):
    """Ends training where an earlier one was best. Fewer `max_epochs` would change the learning rate's schedule."""

    def __init__(self, epochs: int) -> None:
        self.epochs = epochs

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        trainer.should_stop |= trainer.current_epoch + 1 >= self.epochs
