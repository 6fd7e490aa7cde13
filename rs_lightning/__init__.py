"""Classification with imbalanced or shifting classes.

Names load on first use, so a head costs no Lightning import and `--help` costs no torch import.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rs_lightning.core.heads import EmpiricalHead as EmpiricalHead
    from rs_lightning.core.heads import SoftmaxHead as SoftmaxHead
    from rs_lightning.core.responsible import ResponsibleHead as ResponsibleHead
    from rs_lightning.core.shift import LabelShift as LabelShift
    from rs_lightning.core.solver import estimate_prior as estimate_prior
    from rs_lightning.core.tracker import PriorTracker as PriorTracker
    from rs_lightning.metrics import ClassMetrics as ClassMetrics
    from rs_lightning.report.summary import summarize_sweep as summarize_sweep
    from rs_lightning.runs.monitor import PriorMonitor as PriorMonitor
    from rs_lightning.runs.predictor import Predictor as Predictor
    from rs_lightning.training.classifier import Classifier as Classifier

_HOMES = {
    "ClassMetrics": "metrics",
    "Classifier": "training.classifier",
    "EmpiricalHead": "core.heads",
    "LabelShift": "core.shift",
    "Predictor": "runs.predictor",
    "PriorMonitor": "runs.monitor",
    "PriorTracker": "core.tracker",
    "ResponsibleHead": "core.responsible",
    "SoftmaxHead": "core.heads",
    "estimate_prior": "core.solver",
    "summarize_sweep": "report.summary",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
