"""Scores of a classifier. `ClassMetrics` is left out here, since importing torchmetrics takes seconds."""

from rs_lightning.metrics.final import final_scores
from rs_lightning.metrics.samples import counted_samples

__all__ = ["counted_samples", "final_scores"]
