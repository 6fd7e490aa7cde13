"""One process's part in a run: train, and on rank 0 evaluate and write the results."""

import logging
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from rs_lightning.files import write_json
from rs_lightning.jobs.cluster import leads
from rs_lightning.jobs.directory import CHECKPOINTS, RESULT
from rs_lightning.jobs.settings import Job
from rs_lightning.runs.assemble import Assembly, assemble, whole_model
from rs_lightning.runs.calibrating import calibrated
from rs_lightning.runs.console import print_counts
from rs_lightning.runs.examples import load_examples
from rs_lightning.runs.results import results
from rs_lightning.runs.scoring import score
from rs_lightning.runs.tracking import log_result, tracked
from rs_lightning.runs.trainer import make_trainer
from rs_lightning.terminal import printable, show_warning
from rs_lightning.training.best_epoch import BestEpoch
from rs_lightning.training.classifier import Classifier
from rs_lightning.training.history import PriorHistory
from rs_lightning.training.resuming import INTERRUPTED, LAST


def run(job: Job) -> None:
    config, first = job.config, leads(job.config["trainer"])
    with _plain_output(first):
        examples = load_examples(job)
        counts = examples.counts["train"]
        if first:
            print_counts(examples.classes, examples.counts, brief=job.sweep is not None)
            if summary := examples.encoder.summary():
                print(printable(summary))
        whole = whole_model(config, examples)
        with tracked(job, enabled=first) as trackers:
            history = PriorHistory()
            trainer = make_trainer(job, sum(counts), [history], trackers)
            parts = assemble(config, examples, whole, trainer.strategy.root_device)
            seconds = _fit(job, trainer, parts, first)
            if not first:
                return
            epoch = _restore_best(trainer, parts.model)
            parts.model.to(trainer.strategy.root_device).float().eval()
            if parts.data is not None:
                parts.data_module.trainer = None  # no longer shared out over ranks
            validation = score(parts.model, parts.data_module, "validate", counts)
            calibrated(whole, parts, counts, validation).save(job.directory)
            result, plots = results(job, parts, counts, validation, history.traces["head"], epoch)
            result["training_seconds"] = round(seconds, 2)
            # Last, since its presence says that the run is complete.
            write_json(job.directory / RESULT, result)
            for tracker in trackers:
                log_result(tracker.experiment, result, plots)


def _fit(job: Job, trainer: Trainer, parts: Assembly, first: bool) -> float:
    last = job.directory / CHECKPOINTS / LAST
    if first and last.exists():
        print(f"Resuming from {last}")
    start = time.perf_counter()
    trainer.fit(parts.model, datamodule=parts.data_module, ckpt_path=last if last.exists() else None)
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    if first:
        last.with_name(INTERRUPTED).unlink(missing_ok=True)
    return time.perf_counter() - start


def _restore_best(trainer: Trainer, model: Classifier) -> int:
    """Give the model the weights to test, and return their epoch."""
    best = next(callback for callback in trainer.callbacks if isinstance(callback, BestEpoch))  # type: ignore[attr-defined]
    if best.out_of_patience:
        print(f"Stopped after epoch {trainer.current_epoch}: no better {best.monitor} in {best.waited} validations.")
    return best.restore(trainer, model)


@contextmanager
def _plain_output(first: bool) -> Iterator[None]:
    """Warnings as single lines from rank 0, without Lightning's advice on choices that the run has made itself."""
    for name in ("lightning.pytorch", "lightning.fabric", "lightning.pytorch.utilities.rank_zero"):
        logging.getLogger(name).setLevel(logging.WARNING)
    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", category=FutureWarning, module="lightning|torch")
        warnings.filterwarnings("ignore", "Glyph .* missing|.*Total length of `list`|.*but have no `val_dataloader`")
        if not first:
            warnings.simplefilter("ignore")
        yield
