"""A run's plots. Most show the `trained` and the `uniform` prior side by side."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rs_lightning.figures import save_figure
from rs_lightning.metrics.final import Scorer
from rs_lightning.runs.assemble import Assembly
from rs_lightning.runs.plots.classes import draw_confusion, draw_precision_and_recall
from rs_lightning.runs.plots.probabilities import draw_pr_curves, draw_reliability
from rs_lightning.runs.plots.regions import draw_decision_regions, is_planar
from rs_lightning.runs.plots.training import draw_training_curves, read_logs
from rs_lightning.training.history import Trace
from rs_lightning.training.monitor import draw_prior


def save_plots(
    directory: Path, result: Mapping[str, Any], scorers: Mapping[str, Scorer], parts: Assembly, trace: Trace
) -> dict[str, Path]:
    """`result` has its confusion matrices as cells, and `scorers` are the test set's."""
    counts = np.array(result["train_counts"])
    figures = {
        "confusion": draw_confusion(result),
        "precision_recall": draw_precision_and_recall(result),
        "reliability": draw_reliability(result, scorers),
        "prior": draw_prior(trace, result["classes"], counts / counts.sum()),
    }
    if curves := draw_pr_curves(result, scorers):
        figures["pr_curves"] = curves
    if logs := read_logs(directory / "logs"):
        figures["training_curves"] = draw_training_curves(logs, result["config"]["monitor"], result["tested_epoch"])
    if parts.data is not None and is_planar(parts.data):
        figures["decision_regions"] = draw_decision_regions(parts.model, parts.data, list(result["test"]))
    return {name: save_figure(figure, directory / "plots" / f"{name}.png") for name, figure in figures.items()}
