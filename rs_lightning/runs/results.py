"""The test of a trained model, and what a run writes about it."""

from pathlib import Path
from typing import Any

import torch

from rs_lightning.heads.foreign import as_head
from rs_lightning.jobs.settings import RESULT_FORMAT, Job
from rs_lightning.runs.assemble import Assembly
from rs_lightning.runs.scoring import HeldOut, score
from rs_lightning.training.history import Trace


def results(
    job: Job, parts: Assembly, counts: list[int], validation: HeldOut, trace: Trace, epoch: int
) -> tuple[dict[str, Any], dict[str, Path]]:
    """The content of result.json, and the plots, which are drawn here."""
    model = parts.model
    test = score(model, parts.data_module, "test", counts, job.config["trainer"].get("limit_test_batches"))
    model.cpu()
    mean_mix = torch.as_tensor(trace.epoch_sum).cpu().double() / max(1, trace.epoch_batches)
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
    if not job.config["plots"]:
        return result, {}
    from rs_lightning.runs.plots import save_plots

    return result, save_plots(job.directory / "plots", result, parts, trace)
