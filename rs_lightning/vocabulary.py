"""The names of priors and metrics, for the parts that must start without torch too."""

from rs_lightning.errors import InputError, suggestion

NAMED_PRIORS = ("trained", "uniform", "estimate")
LOWER_IS_BETTER = ("nll", "calibration_error")


def check_prior_name(name: str, setting: str = "prior", otherwise: str = "shares") -> None:
    if name not in NAMED_PRIORS:
        choices = ", ".join(NAMED_PRIORS)
        raise InputError(f"{setting} takes {choices} or {otherwise}, not {name!r}.{suggestion(name, NAMED_PRIORS)}")
