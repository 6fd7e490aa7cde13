"""One process's part in a run: train, and on rank 0 evaluate and write the results."""

import logging
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from rs_lightning.files import write_json
from rs_lightning.heads.foreign import as_head
from rs_lightning.jobs.cluster import leads
from rs_lightning.jobs.directory import CHECKPOINTS, RESULT
from rs_lightning.jobs.settings import RESULT_FORMAT, Job
from rs_lightning.runs.assemble import Assembly, assemble, whole_model
from rs_lightning.runs.console import print_counts
from rs_lightning.runs.examples import load_examples
from rs_lightning.runs.scoring import HeldOut, score
from rs_lightning.runs.tracking import log_result, tracked
from rs_lightning.runs.trainer import make_trainer
from rs_lightning.shift.label_shift import LabelShift
from rs_lightning.terminal import printable, show_warning
from rs_lightning.training.checkpoints import read_checkpoint
from rs_lightning.training.classifier import Classifier
from rs_lightning.training.history import PriorHistory
from rs_lightning.training.resuming import KeepCheckpoints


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
            result, validation = _evaluate(job, trainer, parts, counts, history)
            result["training_seconds"] = round(seconds, 2)
            replace(whole, shift=_calibration(parts.model, counts, validation)).save(job.directory)
            plots = {}
            if config["plots"]:
                from rs_lightning.runs.plots import save_plots

                plots = save_plots(job.directory / "plots", result, parts, history.traces["head"])
            # Last, since its presence says that the run is complete.
            write_json(job.directory / RESULT, result)
            for tracker in trackers:
                log_result(tracker.experiment, result, plots)


def _fit(job: Job, trainer: Trainer, parts: Assembly, first: bool) -> float:
    last = job.directory / CHECKPOINTS / "last.ckpt"
    if first and last.exists():
        print(f"Resuming from {last}")
    start = time.perf_counter()
    trainer.fit(parts.model, datamodule=parts.data_module, ckpt_path=last if last.exists() else None)
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    if first:
        last.with_name("interrupted.ckpt").unlink(missing_ok=True)
    return time.perf_counter() - start


def _evaluate(
    job: Job, trainer: Trainer, parts: Assembly, counts: list[int], history: PriorHistory
) -> tuple[dict[str, Any], HeldOut]:
    model, module = parts.model, parts.data_module
    kept = next((callback for callback in trainer.checkpoint_callbacks if isinstance(callback, KeepCheckpoints)), None)
    epoch = trainer.current_epoch
    if kept is not None and kept.best_epoch is not None:
        best = read_checkpoint(kept.directory / "best.ckpt")
        model.load_state_dict(best["state_dict"])
        epoch = best["epoch"] + 1
    model.to(trainer.strategy.root_device).float().eval()

    if parts.data is not None:
        module.trainer = None  # no longer shared out over ranks
    validation = score(model, module, "validate", counts)
    test = score(model, module, "test", counts, job.config["trainer"].get("limit_test_batches"))
    model.cpu()

    trace = history.traces["head"]
    mean_mix = torch.as_tensor(trace.epoch_sum).double().cpu() / max(1, trace.epoch_batches)
    result = {
        "format": RESULT_FORMAT,
        "classes": model.classes,
        "train_counts": counts,
        "prior": as_head(model.head).prior.tolist(),
        "mean_batch_prior": mean_mix.tolist() if trace.epoch_batches else None,
        "tested_epoch": epoch,
        "config": job.config,
        "val": validation.scores or None,
        "test": test.scores,
    }
    return result, validation


@torch.no_grad()
def _calibration(model: Classifier, counts: list[int], validation: HeldOut) -> LabelShift | None:
    """None for a user's own head that cannot change its prior."""
    try:
        logits = as_head(model.head).for_prior(validation.logits, counts)
    except ValueError:
        return None
    return LabelShift.fit(logits, validation.labels, classes=model.classes, prior=counts, logits=True)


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
