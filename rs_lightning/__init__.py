"""Classification with imbalanced or shifting classes.

Names load on first use, so a head costs no Lightning import and `--help` costs no torch import.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rs_lightning.estimator import TableClassifier as TableClassifier
    from rs_lightning.heads import EmpiricalHead as EmpiricalHead
    from rs_lightning.heads import GroupedHead as GroupedHead
    from rs_lightning.heads import Head as Head
    from rs_lightning.heads import ResponsibleHead as ResponsibleHead
    from rs_lightning.heads import SoftmaxHead as SoftmaxHead
    from rs_lightning.metrics.class_metrics import ClassMetrics as ClassMetrics
    from rs_lightning.prediction.predictor import Predictor as Predictor
    from rs_lightning.report.summary import summarize_sweep as summarize_sweep
    from rs_lightning.shift.label_shift import LabelShift as LabelShift
    from rs_lightning.shift.tracker import PriorTracker as PriorTracker
    from rs_lightning.solver.estimate import estimate_prior as estimate_prior
    from rs_lightning.training.classifier import Classifier as Classifier
    from rs_lightning.training.monitor import PriorMonitor as PriorMonitor

_HOMES = {
    "ClassMetrics": "metrics.class_metrics",
    "Classifier": "training.classifier",
    "EmpiricalHead": "heads",
    "GroupedHead": "heads",
    "Head": "heads",
    "LabelShift": "shift.label_shift",
    "Predictor": "prediction.predictor",
    "PriorMonitor": "training.monitor",
    "PriorTracker": "shift.tracker",
    "ResponsibleHead": "heads",
    "SoftmaxHead": "heads",
    "TableClassifier": "estimator",
    "estimate_prior": "solver.estimate",
    "summarize_sweep": "report.summary",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
