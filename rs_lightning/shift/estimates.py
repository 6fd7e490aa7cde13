"""From new rows' scores to a `ShiftEstimate`: the mix, its check, and what labels add."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rs_lightning.errors import InputError
from rs_lightning.numerics.class_names import UNKNOWN, UNLABELLED
from rs_lightning.numerics.mix import Adjustment
from rs_lightning.shift import noise
from rs_lightning.shift.calibration import Calibration, rows_to_fit
from rs_lightning.shift.check import Check
from rs_lightning.shift.labelled import look_random, powered_mix, refit
from rs_lightning.shift.labels import partial_label_columns
from rs_lightning.shift.verdict import ShiftEstimate
from rs_lightning.solver.estimate import estimate_prior

_NOT_RANDOM = (
    "The labels are not used for the estimate, since they are no random sample: the model's outputs on their rows "
    "differ from those on the rest. Label rows that are chosen at random."
)
_MOST_CLASSES = 5000  # the intervals need several matrices of classes by classes
_CONTRADICTED = "The labels contradict the mix that the model's outputs point to."
_CONTRADICTION = 0.99  # the level of the labels' intervals that must miss the others, over all classes
_MUCH = 0.4  # of the training mix


def widen(values: Tensor, known: Tensor, fill: float) -> Tensor:
    """Give the classes that the model never saw their columns back."""
    wide = values.new_full((*values.shape[:-1], len(known)), fill)
    wide[..., known] = values
    return wide


@dataclass(frozen=True)
class Estimator:
    """What a `LabelShift` has fitted. Scores cover the classes with a training share only."""

    classes: list[Any]
    trained: Tensor
    trained_is_counted: bool
    calibration: Calibration
    check: Check | None

    def estimate(self, scores: Tensor, confidence: float, features: Any, labels: Any) -> ShiftEstimate:
        if scores.shape[1] > _MOST_CLASSES:
            raise InputError(
                f"An estimate's intervals are limited to {_MOST_CLASSES:,} classes, and the model has "
                f"{scores.shape[1]:,}. For the mix alone, use estimate_prior(shift.log_likelihood(outputs))."
            )
        tallies = self.tallies(scores, features)
        columns, unknown = (None, []) if labels is None else partial_label_columns(labels, self.classes, len(scores))
        estimate = self._if_only_the_mix_changed(scores, confidence)
        reasons = self.reasons(tallies, estimate.prior[estimate.trained > 0])
        checked = "features" if "features" in tallies else "outputs" if tallies else "nothing"
        estimate = replace(estimate, reasons=reasons, checked=checked)
        if columns is not None and (columns != UNLABELLED).any():
            if look_random(scores.cpu().softmax(1), columns != UNLABELLED):
                return self._with_labels(estimate, scores.cpu(), columns, unknown)
            warnings.warn(_NOT_RANDOM, stacklevel=3)
        if estimate.shifted and not reasons:
            estimate = replace(estimate, reasons=self.at_the_boundary(tallies, estimate.prior[estimate.trained > 0]))
        return _distrusted(estimate) if estimate.reasons else estimate

    def tallies(self, scores: Tensor, features: Any) -> dict[str, np.ndarray]:
        """What the check needs of these rows. Tallies of several batches add up."""
        if self.check is None:
            return {}
        found = {"outputs": self.check.output_tally(scores, self.calibration)}
        if features is None:
            return found
        if self.check.features is None:
            warnings.warn("Only the outputs are checked, since fit was given no features.", stacklevel=4)
            return found
        return found | {"features": self.check.features.tally(features, len(scores))}

    def reasons(self, tallies: Mapping[str, np.ndarray], mix: np.ndarray, *, lags: bool = False) -> list[str]:
        return self.check.reasons(tallies["outputs"], tallies.get("features"), mix, lags=lags) if self.check else []

    def at_the_boundary(self, tallies: Mapping[str, np.ndarray], mix: np.ndarray) -> list[str]:
        """A reason if common classes have vanished by a weak model's word. Slight drift ends there, and fits well."""
        known = (self.trained > 0).nonzero()[:, 0].tolist()
        trained = self.trained[known].numpy()
        lost = self.check.vanished(tallies["outputs"], mix, trained) if self.check else []
        if trained[lost].sum() < _MUCH:
            return []
        most = max(lost, key=trained.__getitem__)
        return [
            f"The outputs point to a mix without {self.classes[known[most]]!r}, which had {trained[most]:.0%} in "
            "training. The model tells it from the rest so poorly that a slight drift would look the same."
        ]

    def _if_only_the_mix_changed(self, scores: Tensor, confidence: float) -> ShiftEstimate:
        calibration, known = self.calibration, self.trained > 0
        trained = self.trained[known].to(scores)
        logs = calibration.log_likelihood(scores)
        found = estimate_prior(logs, start=trained)
        mix = estimate_prior(logs, smoothing=noise.pseudo_counts(len(logs), calibration), start=trained).prior
        errors = noise.standard_errors(scores, calibration, found.prior)
        low, high = noise.intervals(found.prior, errors, confidence)
        trained_rows = max(float(calibration.counts.sum()), 1) if self.trained_is_counted else math.inf
        p_value, signal = noise.evidence(scores, calibration, found.prior, trained, trained_rows)
        shifted = p_value < 1 - confidence
        applied = trained.lerp(mix, signal if shifted else 0.0)
        mixes = torch.stack([mix, low.minimum(mix), high.maximum(mix), applied])
        prior, lows, highs, used = widen(mixes.cpu(), known, 0.0).numpy()
        return ShiftEstimate(
            classes=list(self.classes),
            trained=self.trained.numpy().copy(),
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

    def _with_labels(self, estimate: ShiftEstimate, scores: Tensor, columns: Tensor, unknown: list) -> ShiftEstimate:
        known, labelled, reasons = self.trained > 0, columns != UNLABELLED, list(estimate.reasons)
        labels = columns[labelled]
        if unknown:
            count = int((labels == UNKNOWN).sum())
            reasons.insert(0, f"{count:,} of the labelled rows are of no class that the model knows: {unknown[:5]}.")
        # The best logits without labels, which these then correct.
        unaided = Adjustment(1.0, self.trained[known].log())
        if not (reasons or estimate.unchanged):
            mix = torch.tensor(estimate.applied)[known].clamp(min=1e-9)
            unaided = self.calibration.under(mix)
        logits = unaided(scores)
        probabilities = widen(logits.softmax(1), known, 0.0)
        if not reasons:
            (_, low, high), _ = powered_mix(probabilities, labelled, labels, 1 - (1 - _CONTRADICTION) / len(known))
            reasons += [_CONTRADICTED] * bool(((low > estimate.high) | (high < estimate.low)).any())
        (prior, low, high), sizes = powered_mix(probabilities, labelled, labels, estimate.confidence)
        rows = ((columns >= 0) & known[columns.clamp(min=0)]).nonzero().squeeze(1)
        rows = rows[rows_to_fit(torch.zeros_like(rows), logits.shape[1])]  # as of one class, to keep the labels' mix
        refitted = refit(logits[rows], (known.cumsum(0) - 1)[columns[rows]], drifted=bool(reasons))
        # The intervals are for these rows' own mix, which strays from their source's by whole units.
        repeats = float(self.calibration.unit_of(len(scores)).max() - 1) / len(scores)
        p_value = _p_value(prior, sizes / (1 + sizes * repeats), estimate.trained)
        return replace(
            estimate,
            prior=prior,
            low=low,
            high=high,
            shifted=p_value < 1 - estimate.confidence,
            p_value=p_value,
            applied=widen(refitted(logits).softmax(1).mean(0), known, 0.0).numpy(),
            unchanged=False,
            identifiable=True,
            reasons=reasons,
            labelled=len(labels),
            refit=unaided.then(refitted),
        )


def _p_value(mix: np.ndarray, sizes: np.ndarray, trained: np.ndarray) -> float:
    """Of "nothing has shifted": each share's binomial test at its worth in labels, with Bonferroni's correction."""
    from scipy.stats import binom

    sizes = np.floor(sizes + 1e-9)
    counts = np.round(mix * sizes)
    tails = np.minimum(binom.cdf(counts, sizes, trained), binom.sf(counts - 1, sizes, trained))
    return min(1.0, 2 * float(tails.min()) * (len(mix) if len(mix) > 2 else 1))


def _distrusted(estimate: ShiftEstimate) -> ShiftEstimate:
    return replace(
        estimate,
        trusted=False,
        low=np.zeros_like(estimate.low),
        high=np.ones_like(estimate.high),
        shifted=False,
        p_value=math.nan,
        applied=estimate.trained.copy(),
        unchanged=True,
        forced=None if estimate.unchanged else estimate.applied,
    )
