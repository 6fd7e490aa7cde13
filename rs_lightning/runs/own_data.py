"""Reading a user's own LightningDataModule outside the Trainer: its batches, its classes and their counts."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from lightning.pytorch import LightningDataModule
from lightning.pytorch.utilities.model_helpers import is_overridden

from rs_lightning.data.batches import IGNORED
from rs_lightning.errors import InputError
from rs_lightning.training.batch_forms import labelled


def delivered(module: LightningDataModule, batch: Any, device: torch.device) -> tuple[Any, torch.Tensor]:
    """A batch's inputs and labels after the module's transfer hooks, which often do its preprocessing."""
    batch = module.transfer_batch_to_device(module.on_before_batch_transfer(batch, 0), device, 0)
    return labelled(module.on_after_batch_transfer(batch, 0))


def survey(module: LightningDataModule, config: Mapping[str, Any]) -> tuple[list[str], dict[str, list[int]], Any]:
    """Counting takes one pass over the training loader. Names come from `classes` or `num_classes`, if it has them."""
    name = type(module).__name__
    shaped = config["imbalance"] is not None or config["data"]["profile"] != "exponential"
    if shaped or config["data"]["batches"] != "shuffled":
        raise InputError(
            f"{name} makes its own batches, so imbalance, data.profile and data.batches cannot apply. Leave them out."
        )
    for hook in ("train_dataloader", "test_dataloader"):
        if not is_overridden(hook, module, LightningDataModule):
            raise InputError(f"{name} needs a {hook}, since a run both trains and tests. Add one.")
    with FileLock(Path(tempfile.gettempdir()) / f"rs_lightning-{Path.home().name}-{name}.lock"):  # one rank at a time
        module.prepare_data()
    module.setup("fit")

    counts, example = torch.zeros(0, dtype=torch.float64), None
    for batch in module.train_dataloader():
        inputs, target = delivered(module, batch, torch.device("cpu"))
        example = inputs if example is None else example
        if target.is_floating_point() and target.ndim > 1:
            found = target.movedim(1, -1).flatten(0, -2).sum(0)
        elif target.is_floating_point() or (target[target != IGNORED] < 0).any():
            raise InputError(f"{name} must give integer labels from 0 up, or {IGNORED} to skip one.")
        else:
            found = target[target != IGNORED].bincount()
        counts = torch.nn.functional.pad(counts, (0, max(0, len(found) - len(counts))))
        counts[: len(found)] += found.cpu()

    names = getattr(module, "classes", None)
    classes = [str(label) for label in (range(getattr(module, "num_classes", len(counts))) if names is None else names)]
    if not 2 <= len(classes) >= len(counts) > 0:
        raise InputError(
            f"{name} has {len(classes)} classes and training labels below {len(counts)}. It needs two classes or "
            "more, and a label below their number for each example."
        )
    return classes, {"train": counts.ceil().long().tolist() + [0] * (len(classes) - len(counts))}, example
