"""The `logger` group's tracker, which joins the CSV log."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, TensorBoardLogger, WandbLogger

from rs_lightning.extras import require
from rs_lightning.jobs.settings import Job
from rs_lightning.runs.wandb_run import log_to_wandb, wandb_run
from rs_lightning.vocabulary import OVERALL


@contextmanager
def tracked(job: Job, *, enabled: bool) -> Iterator[list[Logger]]:
    name = job.config["logger"]["name"] if enabled else None
    if name == "wandb":
        with wandb_run(job) as run:
            yield [WandbLogger(experiment=run)]
    elif name == "tensorboard":
        require("tensorboard", "tensorboard")
        board = TensorBoardLogger(job.directory, name="tensorboard", version="", default_hp_metric=False)
        try:
            yield [board]
        finally:
            board.finalize("finished")
    else:
        yield []


def log_result(tracker: Logger, result: Mapping[str, Any], plots: Mapping[str, Path], step: int) -> None:
    tested = {
        f"test/{prior}/{name}": scores[name]
        for prior, scores in result["test"].items()
        for name in OVERALL
        if scores[name] is not None
    }
    tracker.log_metrics(tested, step)
    if isinstance(tracker, WandbLogger):
        log_to_wandb(tracker.experiment, result, plots)
