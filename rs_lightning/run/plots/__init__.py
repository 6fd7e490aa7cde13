"""A run's plots. Most show the `trained` and the `uniform` prior side by side."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rs_lightning.display.figures import save_figure
from rs_lightning.run.plots.classes import draw_confusion, draw_precision_and_recall
from rs_lightning.run.plots.groups import draw_group_mixes
from rs_lightning.run.plots.probabilities import draw_pr_curves, draw_reliability
from rs_lightning.run.plots.regions import draw_decision_regions, is_planar
from rs_lightning.run.plots.training import draw_training_curves, read_logs
from rs_lightning.run.scoring import HeldOut
from rs_lightning.run.values import Trained
from rs_lightning.training.history import Trace
from rs_lightning.training.monitor import draw_prior


def save_plots(
    directory: Path, result: Mapping[str, Any], test: HeldOut, trained: Trained, trace: Trace
) -> dict[str, Path]:
    """`result` has its confusion matrices as cells."""
    counts, scorers, fitted = np.array(result["train_counts"]), test.scorers, trained.tested
    figures = {
        "confusion": draw_confusion(result),
        "precision_recall": draw_precision_and_recall(result),
        "reliability": draw_reliability(result, scorers),
        "prior": draw_prior(trace, result["classes"], counts / counts.sum()),
    }
    if curves := draw_pr_curves(result, scorers):
        figures["pr_curves"] = curves
    if logs := read_logs(Path(trained.validated.trainer.default_root_dir) / "logs"):
        figures["training_curves"] = draw_training_curves(logs, result["config"]["monitor"], result["tested_epoch"])
    if fitted.mixes:
        figures["group_mixes"] = draw_group_mixes(fitted.mixes, result["classes"], counts)
    elif fitted.splits is not None and is_planar(fitted.splits):
        figures["decision_regions"] = draw_decision_regions(
            fitted.classifier, test.head.cpu(), fitted.splits, list(scorers)
        )
    return {name: save_figure(figure, directory / "plots" / f"{name}.png") for name, figure in figures.items()}
