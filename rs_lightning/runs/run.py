"""One process's part in a run: train, and on rank 0 evaluate and write the results."""

import logging
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from rs_lightning.files import write_json
from rs_lightning.jobs.cluster import leads
from rs_lightning.jobs.directory import CHECKPOINTS, RESULT
from rs_lightning.jobs.settings import Job
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.runs.assemble import Assembly, assemble, whole_model
from rs_lightning.runs.calibrating import calibrated
from rs_lightning.runs.console import print_counts
from rs_lightning.runs.continuing import EarlierRun
from rs_lightning.runs.examples import load_examples
from rs_lightning.runs.results import results
from rs_lightning.runs.salvage import Salvage
from rs_lightning.runs.scoring import HeldOut, score
from rs_lightning.runs.tracking import log_result, tracked
from rs_lightning.runs.trainer import make_trainer
from rs_lightning.terminal import printable, show_warning
from rs_lightning.training.best_epoch import BestEpoch
from rs_lightning.training.classifier import Classifier
from rs_lightning.training.history import PriorHistory, Trace
from rs_lightning.training.resuming import INTERRUPTED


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
        if config.get("continue_from"):
            EarlierRun(config).start(whole)
        with tracked(job, enabled=first) as trackers:
            history = PriorHistory()
            trainer = make_trainer(job, sum(counts), [history], trackers)
            parts = assemble(config, examples, whole, trainer.strategy.root_device)
            salvage = Salvage(job, trainer.max_epochs)
            earlier = salvage.trained_weights(whole, parts.model)
            training = earlier or _fit(job, trainer, parts, salvage.resume_point(repair=first))
            if not first:
                return
            if earlier:
                print("Training has ended before, so its weights are scored again.")
                job = replace(job, config=config | {"plots": False})  # they need the history of training
            validation = _save_model(job, trainer, whole, parts, counts)
            trace = history.traces.get("head", Trace())
            result, plots = results(job, parts, counts, validation, trace, training["tested_epoch"])
            result |= training | {"config": config}
            # Last, since its presence says that the run is complete.
            write_json(job.directory / RESULT, result)
            for tracker in [] if salvage.ending else trackers:
                log_result(tracker, result, plots, trainer.global_step)


def _fit(job: Job, trainer: Trainer, parts: Assembly, checkpoint: Path | None) -> dict[str, Any]:
    """Train, and leave rank 0's model with the weights to test. Returns what result.json says of the training."""
    first = leads(job.config["trainer"])
    if first and checkpoint:
        print(f"Resuming from {checkpoint}")
    start = time.perf_counter()
    trainer.fit(parts.model, datamodule=parts.data_module, ckpt_path=checkpoint)
    seconds = round(time.perf_counter() - start, 2)
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    if not first:
        return {}
    (job.directory / CHECKPOINTS / INTERRUPTED).unlink(missing_ok=True)
    return {"tested_epoch": _restore_best(trainer, parts.model), "training_seconds": seconds}


def _save_model(job: Job, trainer: Trainer, whole: SavedModel, parts: Assembly, counts: list[int]) -> HeldOut:
    """Calibrated by the validation split, whose scores are returned. If that fails, it is saved as it is."""
    parts.model.to(trainer.strategy.root_device).float().eval()
    if parts.data is not None:
        parts.data_module.trainer = None  # no longer shared out over ranks
    try:
        validation = score(parts.model, parts.data_module, "validate", counts, trainer.limit_val_batches or None)
        whole = calibrated(whole, parts, counts, validation)
    except Exception:
        if all(weight.isfinite().all() for weight in parts.model.parameters()):
            whole.save(job.directory)
            print(f"The trained model is saved in {job.directory}, without calibration.", file=sys.stderr)
        raise
    whole.save(job.directory)
    return validation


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
