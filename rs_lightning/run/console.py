"""What a run shows while it works: the class counts, warnings, and a progress bar."""

import sys
import warnings
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from rs_lightning.display.score_tables import class_table
from rs_lightning.display.terminal import printable
from rs_lightning.run.values import Examples

_REFITTED = {"tested": "which are all before the test", "saved": "the test's among them"}


def print_data(data: Examples, *, brief: bool) -> None:
    classes, counts, train = data.classes, data.counts, data.counts["train"]
    ratio = max(train) / min(count for count in train if count)
    print(f"{len(classes):,} classes, {sum(train):,} training examples, imbalance {ratio:,.1f}:1", flush=True)
    if not brief:
        columns = {split: [f"{count:,}" for count in values] for split, values in counts.items()}
        Console().print(class_table(classes, train, columns))
    tested = data.more.get("tested", data).counts
    for split, consequence in (("train", "predicted"), ("test", "evaluated")):
        if names := [repr(name) for name, count in zip(classes, tested.get(split, ()), strict=False) if not count]:
            listed = ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
            warnings.warn(f"With no {split} examples, these classes cannot be {consequence}: {listed}.", stacklevel=2)
    if summary := data.encoder.summary():
        print(printable(summary))
    for note in data.notes:
        print(printable(note))
    for name, more in data.more.items():
        print(f"The {name} model is then trained anew on {sum(more.counts['train']):,} examples, {_REFITTED[name]}.")


class ProgressBar(Callback):
    """One bar for the whole run. Where there is no terminal, a line at each tenth of it."""

    def __init__(self) -> None:
        self.console = Console(stderr=True)
        self.bar: Progress | None = None
        self.tenths = 0

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.is_global_zero and self.console.is_terminal:
            columns = (BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TimeRemainingColumn())
            self.bar = Progress(TextColumn("{task.description}"), *columns, console=self.console, refresh_per_second=4)
            self.task = self.bar.add_task("Training", total=trainer.estimated_stepping_batches)
            self.bar.start()

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        if self.bar is not None:
            self.bar.update(self.task, completed=trainer.global_step)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        tenths = 10 * (trainer.current_epoch + 1) // max(1, trainer.max_epochs or 1)
        status = _status(trainer)  # on every rank, since reading the metrics gathers them
        if self.bar is not None:
            self.bar.update(self.task, description=status)
        elif trainer.is_global_zero and tenths > self.tenths:
            self.tenths = tenths
            print(status, file=sys.stderr, flush=True)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self.bar is not None:
            self.bar.stop()

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        self.on_train_end(trainer, module)


def _status(trainer: Trainer) -> str:
    status = f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}"
    balanced = trainer.callback_metrics.get("val/uniform/balanced_accuracy")
    return status if balanced is None else f"{status}, validation balanced accuracy {float(balanced):.3f}"
