"""The `logger` group's tracker, which joins the CSV log."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, TensorBoardLogger, WandbLogger

from rs_lightning.config.settings import Config
from rs_lightning.errors import require
from rs_lightning.run.folder import Folder
from rs_lightning.run.ranks.cluster import leads
from rs_lightning.run.wandb_run import log_to_wandb, wandb_run
from rs_lightning.vocabulary import OVERALL, SHOTS


@contextmanager
def tracked(config: Config, folder: Folder | None) -> Iterator[list[Logger]]:
    name = config.logger.name if leads(config.trainer) else None
    if folder and name == "wandb":
        with wandb_run(config, folder) as run:
            yield [WandbLogger(experiment=run)]
    elif folder and name == "tensorboard":
        require("tensorboard", "tensorboard")
        board = TensorBoardLogger(folder.path, name="tensorboard", version="", default_hp_metric=False)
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
        for name in (*OVERALL, *SHOTS)
        if scores[name] is not None
    }
    tracker.log_metrics(tested, step)
    if isinstance(tracker, WandbLogger):
        log_to_wandb(tracker.experiment, result, plots)
