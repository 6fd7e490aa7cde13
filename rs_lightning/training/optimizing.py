"""From the factories of an optimizer and a scheduler to what Lightning takes."""

from collections.abc import Callable, Mapping
from typing import Any

from lightning.pytorch import Trainer
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from rs_lightning.config.targets import parameters
from rs_lightning.errors import InputError


def total_steps(trainer: Trainer, needed_by: str) -> int:
    steps = trainer.estimated_stepping_batches
    if not 0 <= steps < float("inf"):
        raise InputError(f"This {needed_by} needs the number of steps. Set the Trainer's max_steps.")
    return int(steps)


def scheduling(make: Callable[..., Any], optimizer: Optimizer, trainer: Trainer) -> Mapping[str, Any]:
    """Lightning's dict for a scheduler."""
    each_step = "total_steps" in parameters(make)
    scheduler = make(optimizer, total_steps=total_steps(trainer, "scheduler")) if each_step else make(optimizer)
    if isinstance(scheduler, Mapping):
        return scheduler
    if is_timms(scheduler):
        if hasattr(scheduler, "lr_scheduler"):
            raise InputError("timm's plateau scheduler gets no metric here. Use torch's ReduceLROnPlateau.")
        each_step = not scheduler.t_in_epochs
    config = {"scheduler": scheduler, "interval": "step" if each_step else "epoch"}
    if isinstance(scheduler, ReduceLROnPlateau):  # it steps only after epochs that validate
        config |= {"monitor": "val/trained/nll", "frequency": trainer.check_val_every_n_epoch or 1, "strict": False}
    return config


def is_timms(scheduler: object) -> bool:
    return hasattr(scheduler, "step_update")


def step_timms(scheduler: Any, trainer: Trainer) -> None:
    """It must be told the time, and heeds whichever call is in its own unit."""
    scheduler.step(trainer.current_epoch + 1)
    scheduler.step_update(trainer.global_step)
