"""Adapting any classifier's outputs to a class mix that has changed since training."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from rs_lightning.errors import InputError
from rs_lightning.files import check_format
from rs_lightning.mix import as_shares
from rs_lightning.shift import noise
from rs_lightning.shift.calibration import Calibration, fit_calibration, rows_to_fit
from rs_lightning.shift.outputs import label_columns, log_probabilities, read_outputs
from rs_lightning.shift.verdict import ShiftEstimate
from rs_lightning.solver.estimate import estimate_prior
from rs_lightning.vocabulary import check_prior_name

_FORMAT = 1
_HIGHEST_FLOOR = math.log(0.01)


class LabelShift:
    """Calibrates a model, estimates the class mix of unlabelled data, and adapts the model's outputs to that mix.

    Build one with `fit` or `from_state_dict`. Probabilities come back in float64: a tensor for a tensor, else an array.

    >>> sure_ok, sure_ill = [0.99, 0.01], [0.01, 0.99]
    >>> shift = LabelShift.fit([sure_ok] * 90 + [sure_ill] * 10, ["ok"] * 90 + ["ill"] * 10, classes=["ok", "ill"])
    >>> estimate = shift.estimate([sure_ok] * 200 + [sure_ill] * 800)
    >>> estimate.shifted, estimate.prior.round(1)
    (True, array([0.2, 0.8]))
    >>> shift.predict([[0.6, 0.4]], prior=estimate).tolist()
    ['ill']

    Attributes:
        classes: The class of each column.
    """

    classes: list[Any]
    _logits: bool
    _trained: Tensor  # 0 for a class that the model never saw; everything below covers the other classes only
    _trained_is_counted: bool  # on the validation labels, and so noisy
    _floor: float  # the score of a probability of exactly 0
    _calibration: Calibration

    def __init__(self) -> None:
        raise TypeError("Build a LabelShift with LabelShift.fit(outputs, labels) or LabelShift.from_state_dict(state).")

    @classmethod
    def fit(cls, outputs: Any, labels: Any, *, classes: Any = None, prior: Any = None, logits: bool = False) -> Self:
        """Calibrate on labelled rows that the model was not trained on.

        Args:
            outputs: (N, K) probabilities, or (N,) for the second of two classes. Exact zeros are allowed.
            labels: (N,) classes. Where `classes` are text, column numbers will do as well.
            classes: The class of each column, such as `model.classes_`. By default the sorted labels, or 0 to K − 1.
            prior: Counts or shares of the training mix. By default the validation labels' mix stands in for it.
            logits: Whether `outputs`, here and in every later call, are logits or log-probabilities.
        """
        self = object.__new__(cls)
        values = read_outputs(outputs, logits)
        self.classes, columns = label_columns(labels, classes, values.shape)
        self._logits, self._trained_is_counted = bool(logits), prior is None
        if prior is None:
            if len(values) == 0:
                raise InputError("There are no validation rows to take the training mix from. Pass some, or prior=.")
            counts = torch.bincount(columns[columns >= 0], minlength=len(self.classes)).double().clamp(min=0.5)
            ever_possible = (values > (-math.inf if logits else 0)).any(0).cpu()
            prior = counts * (ever_possible if logits else ever_possible | (counts >= 1))
        self._trained = as_shares(prior, self.classes)

        known = self._trained > 0
        rows = ((columns >= 0) & known[columns]).nonzero().squeeze(1)
        targets = (known.cumsum(0) - 1)[columns[rows]]
        chosen = rows_to_fit(targets, int(known.sum()))
        self._floor = -math.inf
        scores = self._scores(values[rows[chosen]])
        # A zero means "less than this model can express", such as one vote of a forest, rather than "impossible".
        lowest = float(scores.nan_to_num(neginf=0).min()) if len(scores) else -30.0
        self._floor = min(lowest - math.log(2), _HIGHEST_FLOOR)
        scores.nan_to_num_(neginf=self._floor)
        self._calibration = fit_calibration(scores, targets[chosen].to(scores.device), self._trained[known].to(scores))
        return self

    @property
    def trained(self) -> np.ndarray:
        """The training mix."""
        return self._trained.numpy().copy()

    @property
    def temperature(self) -> float:
        """Above 1 if the model was overconfident."""
        return 1 / self._calibration.slope

    @property
    def bias(self) -> np.ndarray:
        """What calibration adds to each class's log-likelihood."""
        return self._widen(self._calibration.bias, 0.0).numpy()

    def log_likelihood(self, outputs: Any) -> Any:
        """Calibrated (N, K) log-likelihoods, as `estimate_prior` takes them."""
        logs = self._widen(self._calibration.log_likelihood(self._read(outputs)), -math.inf)
        return logs if isinstance(outputs, Tensor) else logs.numpy()

    def estimate(self, outputs: Any, *, confidence: float = 0.95) -> ShiftEstimate:
        """The class mix of unlabelled rows, with intervals and a verdict on whether it has shifted."""
        if not 0 < confidence < 1:
            raise InputError(f"confidence must lie between 0 and 1, such as 0.95, not {confidence!r}.")
        scores, calibration = self._read(outputs), self._calibration
        if len(scores) == 0:
            raise InputError("There are no rows to estimate a mix from.")
        trained = self._trained[self._trained > 0].to(scores)
        logs = calibration.log_likelihood(scores)
        found = estimate_prior(logs, start=trained)
        mix = estimate_prior(logs, smoothing=noise.pseudo_counts(len(logs), calibration), start=trained).prior
        errors = noise.standard_errors(scores, calibration, found.prior)
        low, high = noise.intervals(found.prior, errors, confidence)
        trained_rows = max(float(calibration.counts.sum()), 1) if self._trained_is_counted else math.inf
        p_value, signal = noise.evidence(scores, calibration, found.prior, trained, trained_rows)
        shifted = p_value < 1 - confidence
        applied = trained.lerp(mix, signal if shifted else 0.0)
        mixes = torch.stack([mix, low.minimum(mix), high.maximum(mix), applied])
        prior, lows, highs, used = self._widen(mixes, 0.0).cpu().numpy()
        return ShiftEstimate(
            classes=list(self.classes),
            trained=self.trained,
            prior=prior,
            low=lows,
            high=highs,
            confidence=confidence,
            shifted=shifted,
            p_value=p_value,
            applied=used,
            unchanged=not (shifted or calibration.proven),
            identifiable=found.identifiable,
            rows=len(scores),
        )

    def adapt(self, outputs: Any, *, prior: Any = "estimate") -> Any:
        """Calibrated (N, K) probabilities under a class mix.

        Where neither an estimated shift nor the need for calibration exceeds noise, the model's own are kept.

        Args:
            outputs: The model's outputs.
            prior: "estimate" to estimate the mix from these rows, an earlier `ShiftEstimate`, "trained", "uniform",
                or counts or shares.
        """
        scores = self._read(outputs)
        if isinstance(prior, str):
            check_prior_name(prior)
            if prior == "estimate" and len(scores):
                prior = self.estimate(outputs)
            else:
                prior = self._trained.sign() if prior == "uniform" else self._trained
        estimated = isinstance(prior, ShiftEstimate)
        mix = as_shares(prior.applied if estimated else prior, self.classes)[self._trained > 0]
        if not mix.any():
            raise InputError("prior gives a share only to classes that the model was not trained on.")
        logs = scores if estimated and prior.unchanged else self._calibration.log_likelihood(scores)
        adapted = self._widen(logs.add_(mix.log().to(logs)).softmax(1), 0.0)
        return adapted if isinstance(outputs, Tensor) else adapted.numpy()

    def predict(self, outputs: Any, *, prior: Any = "estimate") -> np.ndarray:
        """The most probable class of each row under `adapt`."""
        columns = torch.as_tensor(self.adapt(outputs, prior=prior)).argmax(1)
        return np.asarray(self.classes)[columns.cpu().numpy()]

    def state_dict(self) -> dict[str, Any]:
        """Everything fitted, as values that JSON can hold."""
        return {
            "format": _FORMAT,
            "classes": list(self.classes),
            "logits": self._logits,
            "trained": self._trained.tolist(),
            "trained_is_counted": self._trained_is_counted,
            "floor": self._floor,
            "slope": self._calibration.slope,
            "bias": self._calibration.bias.tolist(),
            "covariance": self._calibration.covariance.tolist(),
            "counts": self._calibration.counts.tolist(),
            "misfit": self._calibration.misfit.tolist(),
            "proven": self._calibration.proven,
        }

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> Self:
        check_format(state, _FORMAT, "The label-shift state")
        self = object.__new__(cls)
        try:
            self.classes, self._logits = list(state["classes"]), bool(state["logits"])
            self._trained_is_counted, self._floor = bool(state["trained_is_counted"]), float(state["floor"])
            self._trained, bias, covariance, counts, misfit = (
                torch.tensor(state[key], dtype=torch.float64)
                for key in ("trained", "bias", "covariance", "counts", "misfit")
            )
            self._calibration = Calibration(
                float(state["slope"]), bias, covariance, counts, misfit, bool(state["proven"])
            )
            as_shares(self._trained, self.classes)
            size = int((self._trained > 0).sum())
            if {bias.shape, counts.shape, misfit.shape} != {(size,)} or covariance.shape not in (
                (size + 1,),
                (size + 1, size + 1),
            ):
                raise ValueError("its sizes disagree")
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"The label-shift state is damaged ({error!r}). Restore it, or fit again.") from error
        return self

    def _read(self, outputs: Any) -> Tensor:
        return self._scores(read_outputs(outputs, self._logits, len(self.classes)))

    def _scores(self, values: Tensor) -> Tensor:
        known = self._trained > 0
        logs = log_probabilities(values if known.all() else values[:, known], self._logits)
        return logs.sub_(self._trained[known].log().to(logs)).nan_to_num_(neginf=self._floor)

    def _widen(self, values: Tensor, fill: float) -> Tensor:
        """Give the classes that the model never saw their columns back."""
        wide = values.new_full((*values.shape[:-1], len(self.classes)), fill)
        wide[..., self._trained > 0] = values
        return wide
