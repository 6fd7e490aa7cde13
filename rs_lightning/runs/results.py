"""The test of a trained model, and what a run writes about it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rs_lightning.data.source import Split
from rs_lightning.heads.foreign import as_head
from rs_lightning.jobs.settings import RESULT_FORMAT, Job
from rs_lightning.metrics.final import with_dense_confusion
from rs_lightning.prediction.output import Decided, write_predictions
from rs_lightning.runs.assemble import Assembly
from rs_lightning.runs.scoring import HeldOut, Outputs, score
from rs_lightning.training.history import Trace

_MOST_CLASSES_WRITTEN = 100
_LIKELIEST_WRITTEN = 5  # beyond that


def results(
    job: Job, parts: Assembly, counts: list[int], validation: HeldOut, trace: Trace, epoch: int
) -> tuple[dict[str, Any], dict[str, Path]]:
    """The content of result.json, and the plots. The predictions and the plots are written here."""
    model, data, folder = parts.model, parts.data, job.directory / "predictions"
    trainer = job.config["trainer"]
    limit = int(trainer.get("fast_dev_run") or 0) or trainer.get("limit_test_batches")
    test = score(model, parts.data_module, "test", counts, limit)
    _save_predictions(folder / "val.csv", validation, data.val if data else None, model.classes)
    _save_predictions(folder / "test.csv", test, data.test if data else None, model.classes)
    model.cpu()
    mean_mix = torch.as_tensor(trace.epoch_sum).cpu().double() / max(1, trace.epoch_batches)
    result: dict[str, Any] = {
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
    plots = {}
    if job.config["plots"]:
        from rs_lightning.runs.plots import save_plots

        plots = save_plots(job.directory, result, test.scorers, parts, trace)
    if job.config.get("confusion") != "sparse":
        for split in ("val", "test"):
            result[split] = {prior: with_dense_confusion(own) for prior, own in (result[split] or {}).items()} or None
    return result, plots


def _save_predictions(path: Path, held_out: HeldOut, split: Split | None, classes: Sequence[str]) -> None:
    if held_out.scores and held_out.outputs.per_row:
        chunks = _decided(held_out.outputs, split.positions if split else None, np.array(classes, dtype=object))
        write_predictions(path, chunks, classes, _LIKELIEST_WRITTEN if len(classes) > _MOST_CLASSES_WRITTEN else None)


def _decided(outputs: Outputs, positions: np.ndarray | None, classes: np.ndarray) -> Decided:
    """Without `positions`, a row is its place in the loader. In float64, confident rows keep their order."""
    start = 0
    for batch in outputs.under(["trained"]):
        samples = batch["trained"]
        rows = start + np.flatnonzero(samples.counted.numpy())
        start += len(samples.counted)
        logits, labels = samples.counted_rows()
        columns = {"row": rows if positions is None else positions[rows], "label": classes[labels.numpy()]}
        yield columns, logits.double(), logits.argmax(1)
