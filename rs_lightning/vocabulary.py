"""The names of priors and metrics, for the parts that must start without torch too."""

from collections.abc import Sequence

from rs_lightning.errors import InputError, suggestion

NAMED_PRIORS = ("trained", "uniform", "estimate")
LOWER_IS_BETTER = ("nll", "calibration_error")
MOST_DENSE_CLASSES = 5000  # in a dense confusion matrix, which then takes 300 MB of result.json


def check_prior_name(name: str, setting: str = "prior", otherwise: str = "shares") -> None:
    if name not in NAMED_PRIORS:
        choices = ", ".join(NAMED_PRIORS)
        raise InputError(f"{setting} takes {choices} or {otherwise}, not {name!r}.{suggestion(name, NAMED_PRIORS)}")


def rarer_class(counts: Sequence[int]) -> int:
    """Which of two classes `pr_auc` is about. Of two equal ones it is the second, as in scikit-learn."""
    return 0 if counts[0] < counts[1] else 1
