"""Scores of a classifier: `ClassMetrics` while it trains, and `final_scores` once it has."""

from rs_lightning.metrics.class_metrics import MOST_CLASSES_LOGGED, OVERALL, PER_CLASS, ClassMetrics, flat_scores
from rs_lightning.metrics.final import final_scores
from rs_lightning.metrics.samples import counted_samples

__all__ = [
    "MOST_CLASSES_LOGGED",
    "OVERALL",
    "PER_CLASS",
    "ClassMetrics",
    "counted_samples",
    "final_scores",
    "flat_scores",
]
