"""Adapting any classifier's outputs to a class mix that has changed since training."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from itertools import compress
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from rs_lightning.errors import InputError
from rs_lightning.numerics.mix import Adjustment, as_shares
from rs_lightning.shift.calibration import Calibration, fit_calibration, rows_to_fit
from rs_lightning.shift.chance import complaint
from rs_lightning.shift.check import Check, FeatureCheck, read_features
from rs_lightning.shift.cuts import Cut
from rs_lightning.shift.decisions import Goal
from rs_lightning.shift.estimates import Estimator, widen
from rs_lightning.shift.held_out import HeldOutScores
from rs_lightning.shift.labels import counted_mix, label_columns, stated_classes, unit_codes
from rs_lightning.shift.outputs import like_outputs, log_probabilities, read_outputs
from rs_lightning.shift.policy import Policy, are_estimates, check_all_named, mix_of, settled
from rs_lightning.shift.units import Units
from rs_lightning.shift.verdict import ShiftEstimate
from rs_lightning.stored.files import check_format
from rs_lightning.stored.migrations.shift import current_shift

_FORMAT = 3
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
    held_out: HeldOutScores | None  # what cuts come from
    _logits: bool
    _trained: Tensor  # 0 for a class that the model never saw; everything below covers the other classes only
    _trained_is_counted: bool  # on the validation labels, and so noisy
    _floor: float  # the score of a probability of exactly 0
    _calibration: Calibration
    _check: Check | None  # None with too few validation rows

    def __init__(self) -> None:
        raise TypeError("Build a LabelShift with LabelShift.fit(outputs, labels) or LabelShift.from_state_dict(state).")

    @classmethod
    def fit(
        cls,
        outputs: Any,
        labels: Any,
        *,
        classes: Any = None,
        prior: Any = None,
        logits: bool = False,
        features: Any = None,
        units: Any = None,
        check_order: bool = True,
    ) -> Self:
        """Calibrate on labelled rows that the model was not trained on.

        Args:
            outputs: (N, K) probabilities, or (N,) for the second of two classes. Exact zeros are allowed.
            labels: (N,) classes. Where `classes` are text, column numbers will do as well.
            classes: The class of each column, such as `model.classes_`. By default a data frame's column names,
                the sorted labels, or 0 to K − 1.
            prior: Counts or shares of the training mix. By default the validation labels' mix stands in for it.
            logits: Whether `outputs`, here and in every later call, are logits or log-probabilities.
            features: The model's inputs for these rows, as an array or a data frame, for the full check of new rows.
            units: (N,) values that rows share if they are not independent, such as a customer's number. To weight
                a row, pass it several times with one unit.
            check_order: Whether to refuse outputs that are clearly worse than chance, as swapped columns are.
        """
        self = object.__new__(cls)
        classes = stated_classes(outputs, labels, classes)
        values = read_outputs(outputs, logits, classes if hasattr(outputs, "columns") else None)
        self.classes, columns = label_columns(labels, classes, values.shape)
        table = None if features is None else read_features(features, len(values))
        codes = None if units is None else unit_codes(units, len(values))
        self._logits, self._trained_is_counted = bool(logits), prior is None
        self._trained = as_shares(counted_mix(values, columns, logits) if prior is None else prior, self.classes)

        self.held_out = HeldOutScores.fit(values, columns, probabilities=not logits, units=codes)
        known = self._trained > 0
        rows = ((columns >= 0) & known[columns.clamp(min=0)]).nonzero().squeeze(1)
        targets = (known.cumsum(0) - 1)[columns[rows]]
        chosen = rows_to_fit(targets, int(known.sum()))
        self._floor = -math.inf
        scores = self._scores(values[rows[chosen]])
        # A zero means "less than this model can express", such as one vote of a forest, rather than "impossible".
        lowest = float(scores.nan_to_num(neginf=0).min()) if len(scores) else -30.0
        self._floor = min(lowest - math.log(2), _HIGHEST_FLOOR)
        scores.nan_to_num_(neginf=self._floor)
        alike = Units(None if codes is None else codes[rows.numpy()], targets.numpy(), scores.shape[1], chosen.numpy())
        targets, trained = targets[chosen], self._trained[known].to(scores)
        self._calibration = fit_calibration(scores, targets.to(scores.device), trained, alike)
        self._check = Check.fit(scores, targets.numpy(), table, rows[chosen].numpy(), alike)
        names, worth = list(compress(self.classes, known)), self.rows_per_unit[known.numpy()]
        if check_order and (cause := complaint(scores, targets, names, worth)):
            raise InputError(cause)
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

    @property
    def rows_per_unit(self) -> np.ndarray:
        """How many rows of each class are worth one independent row: ones, unless `fit` was given `units`."""
        return self.held_out.rows_per_unit.copy() if self.held_out else np.ones(len(self.classes))

    @property
    def feature_check(self) -> FeatureCheck | None:
        """The summaries of the features that `fit` was given."""
        return self._check.features if self._check else None

    def log_likelihood(self, outputs: Any) -> Any:
        """Calibrated (N, K) log-likelihoods, as `estimate_prior` takes them."""
        return like_outputs(self._widen(self._calibration.log_likelihood(self.read(outputs)), -math.inf), outputs)

    def estimate(
        self, outputs: Any, *, confidence: float = 0.95, features: Any = None, labels: Any = None
    ) -> ShiftEstimate:
        """The class mix of new rows, with intervals, and a verdict on whether it has shifted and can be trusted.

        Args:
            outputs: The model's outputs.
            confidence: The intervals' level.
            features: As for `fit`. Without them only the outputs are checked.
            labels: One per row, None or NaN where unknown. The known ones must be a random sample.
        """
        if not 0 < confidence < 1:
            raise InputError(f"confidence must lie between 0 and 1, such as 0.95, not {confidence!r}.")
        scores = self.read(outputs)
        if len(scores) == 0:
            raise InputError("There are no rows to estimate a mix from.")
        return self.estimator.estimate(scores, confidence, features, labels)

    def adapt(
        self, outputs: Any, *, prior: Any = "estimate", features: Any = None, labels: Any = None, adapt: str = "auto"
    ) -> Any:
        """Calibrated (N, K) probabilities under a class mix.

        The model's own are kept if neither an estimated shift nor the need for calibration exceeds noise, or if the
        estimate is not trusted.

        Args:
            outputs: The model's outputs.
            prior: "estimate" to estimate the mix from these rows, an earlier `ShiftEstimate`, "trained", "uniform",
                or counts or shares.
            features: As for `estimate`.
            labels: As for `estimate`. The biases are refitted on them.
            adapt: "always" adapts even to an estimate that is not trusted.
        """
        return self._probabilities(outputs, self._settled(outputs, prior, features, labels, adapt))

    def predict(
        self,
        outputs: Any,
        *,
        prior: Any = "estimate",
        features: Any = None,
        labels: Any = None,
        adapt: str = "auto",
        costs: Any = None,
        recall: Any = None,
        precision: Any = None,
        top: Any = None,
    ) -> np.ndarray:
        """Each row's class under `adapt`: the most probable, or as `Predictor.predict` decides with these options."""
        goal = Goal.of(self.classes, costs, recall, precision, top)
        policy, columns = self._decide(outputs, self._settled(outputs, prior, features, labels, adapt), goal)
        policy.decider.warn()
        names = np.asarray(self.classes)
        if names.tolist() != self.classes:  # mixed types, or integers too wide for NumPy
            names = np.asarray(self.classes, dtype=object)
        return names[columns.cpu().numpy()]

    def cut(
        self, outputs: Any, *, prior: Any = "estimate", recall: Any = None, precision: Any = None, top: Any = None
    ) -> Cut:
        """The cut that `predict` makes in these rows, with the recall and precision to expect. Print it."""
        goal = Goal.of(self.classes, None, recall, precision, top)
        return self._decide(outputs, self._settled(outputs, prior), goal)[0].decider.cut()

    def correction(self, prior: Any) -> Adjustment:
        """From what `read` gives to calibrated logits under "trained", "uniform", shares or an estimate."""
        estimated = isinstance(prior, ShiftEstimate)
        if estimated and prior.refit is not None:
            return prior.refit
        mix = as_shares(mix_of(prior, self.trained), self.classes)[self._trained > 0]
        if hasattr(prior, "keys") and len(prior) < len(self.classes):
            check_all_named(prior, compress(self.classes, self._trained > 0), "prior")
        if not mix.any():
            raise InputError("prior gives a share only to classes that the model was not trained on.")
        return Adjustment(1.0, mix.log()) if estimated and prior.unchanged else self._calibration.under(mix)

    def logit_correction(self, prior: Any) -> Adjustment:
        """As `correction`, but from logits under the training mix, and for all classes."""
        scores = Adjustment(1.0, -self._trained[self._trained > 0].log())
        whole = scores.then(self.correction(prior))
        return Adjustment(whole.slope, self._widen(whole.offset, -math.inf))

    def _settled(self, outputs: Any, prior: Any, features: Any = None, labels: Any = None, adapt: str = "auto") -> Any:
        def estimate() -> dict[str, ShiftEstimate]:
            return {"": self.estimate(outputs, features=features, labels=labels)} if len(outputs) else {}

        if labels is not None and len(outputs) and not (isinstance(prior, str) and prior == "estimate"):
            raise InputError('labels inform prior="estimate" only. Leave them out, or pass them to estimate.')
        if are_estimates(prior):
            raise InputError("prior holds an estimate for each group. Pass one group's rows, with its estimate.")
        return settled(prior, adapt, estimate)[0]

    def _probabilities(self, outputs: Any, prior: Any) -> Any:
        return like_outputs(self._widen(self.correction(prior)(self.read(outputs)).softmax(1), 0.0), outputs)

    def _decide(self, outputs: Any, prior: Any, goal: Goal) -> tuple[Policy, Tensor]:
        def rule(prior: Any) -> Callable[[Tensor], Tensor]:
            return lambda values: self._probabilities(values, prior).log()

        values = read_outputs(outputs, self._logits, self.classes)
        as_trained = partial(log_probabilities, logits=self._logits)
        policy = Policy(goal, [prior], rule, as_trained, self.trained, self.held_out, [(values, None)])
        return policy, policy(values)[1]

    @property
    def estimator(self) -> Estimator:
        return Estimator(self.classes, self._trained, self._trained_is_counted, self._calibration, self._check)

    def state_dict(self) -> dict[str, Any]:
        """Everything fitted, as values that JSON can hold."""
        return {
            "format": _FORMAT,
            "classes": list(self.classes),
            "logits": self._logits,
            "trained": self._trained.tolist(),
            "trained_is_counted": self._trained_is_counted,
            "floor": self._floor,
            **self._calibration.state(),
            "check": self._check and self._check.state(),
            "held_out": self.held_out and self.held_out.state(),
        }

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> Self:
        check_format(state, _FORMAT, "The label-shift state")
        self = object.__new__(cls)
        try:
            state = current_shift(state)
            self.classes, self._logits = list(state["classes"]), bool(state["logits"])
            self._trained_is_counted, self._floor = bool(state["trained_is_counted"]), float(state["floor"])
            self._trained = torch.tensor(state["trained"], dtype=torch.float64)
            size = int((as_shares(self._trained, self.classes) > 0).sum())
            self._calibration = Calibration.restored(state, size)
            self._check = None if state["check"] is None else Check.restored(state["check"], size)
            held_out = state["held_out"]
            self.held_out = HeldOutScores.restored(held_out, len(self.classes)) if held_out else None
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"The label-shift state is damaged ({error!r}). Restore it, or fit again.") from error
        return self

    def read(self, outputs: Any) -> Tensor:
        """Each row's `log(probability / training share)`, for the classes that the model was trained on."""
        return self._scores(read_outputs(outputs, self._logits, self.classes))

    def _scores(self, values: Tensor) -> Tensor:
        known = self._trained > 0
        logs = log_probabilities(values if known.all() else values[:, known], self._logits)
        return logs.sub_(self._trained[known].log().to(logs)).nan_to_num_(neginf=self._floor)

    def _widen(self, values: Tensor, fill: float) -> Tensor:
        return widen(values, self._trained > 0, fill)
