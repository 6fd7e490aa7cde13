"""Following a drifting class mix through a stream, without labels."""

import math
import warnings
from collections.abc import Mapping
from itertools import chain
from typing import Any, Self

import numpy as np
import torch

from rs_lightning.errors import InputError
from rs_lightning.shift.estimates import widen
from rs_lightning.shift.label_shift import LabelShift
from rs_lightning.shift.outputs import like_outputs
from rs_lightning.shift.verdict import check_adapt
from rs_lightning.solver.responsibility import pull
from rs_lightning.stored.files import check_format
from rs_lightning.stored.migrations.shift import current_tracker

_FORMAT = 2
_HORIZONS = torch.tensor([16.0 * 2**power for power in range(11)], dtype=torch.float64)  # in independent rows
_STEADY = 1e7  # pseudo-counts of the candidate that holds to the training mix
_ROWS_PER_SWITCH = 5000  # how often the best candidate is expected to change
_ITERATIONS = 20
_CHECK_HORIZON = 500  # in independent rows


class PriorTracker:
    """Follows a drifting mix batch by batch, in constant memory and with nothing to tune.

    It keeps running class counts over horizons from 16 to 16,384 rows, beside the training mix itself, and weights
    these candidates by how well each has lately foreseen the stream.

    >>> first, second = [0.99, 0.01], [0.01, 0.99]
    >>> tracker = PriorTracker(LabelShift.fit([first] * 90 + [second] * 10, [0] * 90 + [1] * 10))
    >>> adapted = tracker.update([first] * 200 + [second] * 800)
    >>> tracker.prior.round(1)
    array([0.2, 0.8])

    Attributes:
        shift: The model's calibration.
        rows: How many rows it has seen.
        reasons: Sentences on what has lately changed besides the mix.
    """

    def __init__(self, shift: LabelShift) -> None:
        if not isinstance(shift, LabelShift):
            raise InputError(f"PriorTracker needs the result of LabelShift.fit, not a {type(shift).__name__}.")
        self.shift, self.rows = shift, 0
        self.reasons: list[str] = []
        self._unit = float(shift.estimator.calibration.rows_per_unit.mean())
        # The check's tallies, which fade. Rows with features and rows without are judged apart.
        self._recent: list[dict[str, np.ndarray]] = []
        trained = torch.from_numpy(shift.trained)
        self._known = trained > 0
        trained = trained[self._known]
        # Counts that never fade, so that a class can come back however long it was away.
        self._base = torch.vstack([(trained + 1 / len(trained)).expand(len(_HORIZONS), -1), _STEADY * trained])
        self._horizons = torch.cat([_HORIZONS, torch.ones(1)])
        self._counts = torch.outer(self._horizons, trained)
        self._weights = torch.zeros_like(self._horizons)
        self._weights[-1] = 1

    @property
    def prior(self) -> np.ndarray:
        """The current (K,) mix."""
        counts = self._counts + self._base
        mix = counts.new_zeros(len(self._known))
        mix[self._known] = self._weights @ (counts / counts.sum(1, keepdim=True))
        return mix.numpy()

    @property
    def trusted(self) -> bool:
        """False while more than the mix has changed in the latest rows."""
        return not self.reasons

    def update(self, outputs: Any, *, features: Any = None, adapt: str = "auto") -> Any:
        """Take in a batch of the model's outputs, and return its probabilities under the updated mix.

        While the mix is not `trusted`, the model's own probabilities are returned, unless `adapt="always"`.
        """
        check_adapt(adapt)
        scores, estimator = self.shift.read(outputs), self.shift.estimator
        if len(scores):
            tallies = estimator.tallies(scores, features)
            self._absorb(estimator.calibration.log_likelihood(scores).softmax(1))
            self._remember(tallies, len(scores))
            was_trusted = self.trusted
            self._review()
            if was_trusted and not self.trusted:
                warnings.warn(f"The tracked mix is not trusted. {' '.join(self.reasons)}", stacklevel=2)
        if self.trusted or adapt == "always":
            return self.shift.adapt(outputs, prior=self.prior)
        own = scores.add_(estimator.trained[self._known].log().to(scores)).softmax(1)
        return like_outputs(widen(own, self._known, 0.0), outputs)

    def _remember(self, tallies: dict[str, np.ndarray], rows: int) -> None:
        fading = math.exp(-rows / self._unit / _CHECK_HORIZON)
        recent = []
        for old in self._recent:
            faded = {name: fading * found for name, found in old.items()}
            if old.keys() == tallies.keys():
                tallies = {name: faded[name] + found for name, found in tallies.items()}
            elif faded["outputs"][0].sum() >= 1:
                recent.append(faded)
        self._recent = [*recent, tallies] if tallies else recent

    def _review(self) -> None:
        mix, estimator = self.prior[self._known.numpy()], self.shift.estimator
        found = (estimator.reasons(tallies, mix, lags=True) for tallies in self._recent)
        self.reasons = list(dict.fromkeys(chain(*found)))
        if self._recent and not self.reasons:
            self.reasons = estimator.at_the_boundary(
                {"outputs": np.sum([each["outputs"] for each in self._recent], 0)}, mix
            )

    def _absorb(self, likelihood: torch.Tensor) -> None:
        rows = len(likelihood) / self._unit
        faded = self._counts * (-rows / self._horizons).exp()[:, None]
        before = (faded + self._base).to(likelihood)
        mixes = before + likelihood.sum(0) / self._unit
        for _ in range(_ITERATIONS):  # the responsibility map with memory, for every candidate at once
            used = mixes
            density, _, pulled = pull(likelihood, likelihood.T, used.T)
            new = used * pulled.T / self._unit
            mixes = before + new
        # Cheeseman and Stutz's approximation of the batch's probability under each candidate's Dirichlet.
        evidence = density.log().sum(0) / self._unit - (new * used.log()).sum(1) + _log_beta(mixes) - _log_beta(before)
        switched = -math.expm1(-rows / _ROWS_PER_SWITCH)
        weights = (1 - switched) * self._weights + switched / len(self._weights)
        self._weights = (weights.log() + evidence.cpu()).softmax(0)
        self._counts = faded + new.cpu()
        self.rows += len(likelihood)

    def state_dict(self) -> dict[str, Any]:
        """The whole state, calibration included, as values that JSON can hold."""
        return {
            "format": _FORMAT,
            "shift": self.shift.state_dict(),
            "rows": self.rows,
            "counts": self._counts.tolist(),
            "weights": self._weights.tolist(),
            "recent": [{name: found.tolist() for name, found in tallies.items()} for tallies in self._recent],
        }

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> Self:
        check_format(state, _FORMAT, "The tracker's state")
        state = current_tracker(state)
        try:
            self = cls(LabelShift.from_state_dict(state["shift"]))
            counts, weights = (torch.tensor(state[key], dtype=torch.float64) for key in ("counts", "weights"))
            if counts.shape != self._counts.shape or weights.shape != self._weights.shape:
                raise ValueError("its sizes disagree")
            self.rows, self._counts, self._weights = int(state["rows"]), counts, weights
            self._recent = [
                {name: np.array(found, dtype=float) for name, found in dict(tallies).items()}
                for tallies in state["recent"]
            ]
            self._review()
        except InputError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"The tracker's state is damaged ({error!r}). Restore it, or start anew.") from error
        return self


def _log_beta(counts: torch.Tensor) -> torch.Tensor:
    return counts.lgamma().sum(1) - counts.sum(1).lgamma()
