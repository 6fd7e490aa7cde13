"""Scores of a classifier: `ClassMetrics` while it trains, and `final_scores` once it has."""

from rs_lightning.metrics.class_metrics import ClassMetrics
from rs_lightning.metrics.final import final_scores
from rs_lightning.metrics.samples import counted_samples

__all__ = ["ClassMetrics", "counted_samples", "final_scores"]
