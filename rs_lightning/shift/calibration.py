"""Calibration by a temperature and a bias per class, with its own uncertainty.

A model's scores are `z = log(probability / training share)`, and its calibrated log-likelihoods `slope · z + bias`.
The fit adds the log of the validation counts to these, so the validation mix need not be the training mix.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from rs_lightning.numerics.mix import Adjustment
from rs_lightning.shift.units import Units, checked_rows_per_unit
from rs_lightning.solver.curvature import conjugate_gradients
from rs_lightning.solver.estimate import estimate_prior

# Prior standard deviations. They keep the fit finite on separable data, and decide for classes with few examples.
_SLOPE_SD = 0.5
_BIAS_SD = 0.7
# Models err alike on classes of like frequency, so the biases share a trend in the log of the training share.
_TREND_SD = 0.5
_LEAST_SLOPE = 1e-6  # a negative slope would reverse the model's ranking
_MOST_CELLS = 10_000_000  # rows × classes that a fit reads
_REHEARSALS = 12
_MOST_CORRELATED = 128  # classes up to which the whole covariance is kept


@dataclass(frozen=True)
class Calibration:
    """The fitted parameters, with what is needed to judge their noise."""

    slope: float
    bias: Tensor
    covariance: Tensor  # of (slope, *bias): a matrix, or its diagonal for many classes
    counts: Tensor  # validation rows per class, scaled to as many as they are worth
    misfit: Tensor  # each share's typical error, per unit of total variation from the validation mix
    proven: bool  # whether it beats the model's own probabilities by more than noise
    rows_per_unit: Tensor  # how many new rows of each class are worth an independent one

    def log_likelihood(self, scores: Tensor) -> Tensor:
        return torch.add(self.bias.to(scores), scores, alpha=self.slope)

    def under(self, mix: Tensor) -> Adjustment:
        """From scores to calibrated logits under this mix."""
        return Adjustment(self.slope, self.bias + mix.log())

    def spread(self, derivative: Tensor) -> Tensor:
        """The covariance that the fit's noise gives to quantities with this derivative in (slope, *bias)."""
        covariance = self.covariance.to(derivative)
        return (derivative @ covariance if covariance.ndim == 2 else derivative * covariance) @ derivative.T

    def unit_of(self, rows: int) -> Tensor:
        """`rows_per_unit` among so many new rows, which are worth one at least."""
        return self.rows_per_unit.clamp(max=rows)

    def state(self) -> dict[str, Any]:
        return {name: value.tolist() if isinstance(value, Tensor) else value for name, value in vars(self).items()}

    @classmethod
    def restored(cls, state: Mapping[str, Any], classes: int) -> Self:
        bias, covariance, counts, misfit = (
            torch.tensor(state[key], dtype=torch.float64) for key in ("bias", "covariance", "counts", "misfit")
        )
        sizes = {bias.shape, counts.shape, misfit.shape}
        if sizes != {(classes,)} or covariance.shape not in ((classes + 1,), (classes + 1, classes + 1)):
            raise ValueError("its sizes disagree")
        rows_per_unit = torch.from_numpy(checked_rows_per_unit(state["rows_per_unit"], (classes,)))
        return cls(float(state["slope"]), bias, covariance, counts, misfit, bool(state["proven"]), rows_per_unit)


def count_derivative(scores: Tensor, posterior: Tensor) -> Tensor:
    """The (K, 1 + K) derivative of the expected class counts, `posterior.sum(0)`, in (slope, *bias)."""
    by_slope = (posterior * _centred(scores, posterior)).sum(0)
    return torch.column_stack([by_slope, posterior.sum(0).diag() - posterior.T @ posterior])


def _centred(scores: Tensor, posterior: Tensor) -> Tensor:
    return scores - (posterior * scores).sum(1, keepdim=True)


def rows_to_fit(labels: Tensor, classes: int, room: int | None = None) -> Tensor:
    """All rows, or for a huge validation set an even spread of each common class's rows. Rare classes keep theirs.

    Where even a row of each class is too many, their biases cannot be learned, and a few rows will do for the slope.
    """
    counts = torch.bincount(labels, minlength=classes)
    room, cap = room or max(_MOST_CELLS // classes, 100), int(counts.max())
    while cap > 1 and counts.clamp(max=cap).sum() > room:
        cap = int(cap * 0.95)
    order = labels.argsort(stable=True)
    size = counts[labels[order]]
    rank = torch.arange(len(labels), device=labels.device) - (counts.cumsum(0) - counts)[labels[order]]
    kept = order[rank * cap % size < cap]
    return kept if len(kept) <= room else kept[:: 4 * len(kept) // room]


def fit_calibration(scores: Tensor, labels: Tensor, trained: Tensor, units: Units) -> Calibration:
    """The most probable slope and biases, with Laplace's approximation for their covariance."""
    counts = torch.bincount(labels, minlength=scores.shape[1]).to(scores)
    own = (scores + counts.log()).log_softmax(1).gather(1, labels[:, None])[:, 0].cpu()
    fitted, new = torch.from_numpy(units.rows_per_unit(own.numpy()))
    # The fit's noise comes from the rows that the model gets wrong, so their classes' units count most.
    errors = own.expm1().square() + 1e-12
    unit = 1 + float((fitted - 1)[labels.cpu()] @ errors / errors.sum()) if len(labels) else 1.0
    precision, trend = parameter_prior(trained)
    problem = Objective(scores, labels, counts.log(), unit * precision, math.sqrt(unit) * trend)
    parameters, loss, posterior = problem.solve()
    slope, bias = float(parameters[0]), parameters[1:]
    bias = bias - _caution(torch.add(bias, scores, alpha=slope), counts, trained, unit)
    gain, freedom = (problem.evaluate(problem.centre)[0] - loss) / unit, int(counts.count_nonzero())
    proven = 2 * gain > freedom + 3 * math.sqrt(2 * freedom)  # three standard deviations of chi-squared
    misfit = _rehearse(torch.add(bias, scores, alpha=slope), labels, counts)
    covariance = unit * problem.covariance(posterior)
    return Calibration(slope, bias.cpu(), covariance.cpu(), counts.cpu() / unit, misfit.cpu(), proven, new)


def _rehearse(log_likelihood: Tensor, labels: Tensor, counts: Tensor) -> Tensor:
    """Reweight the validation rows to random mixes, and see how far off their estimates are.

    This finds the error that no temperature or bias can remove, and that therefore does not shrink with more rows.
    """
    if counts.count_nonzero() < max(2, len(counts) / 10):  # most mixes would be out of reach
        return torch.zeros_like(counts)
    rehearsals = max(1, min(_REHEARSALS, _MOST_CELLS // log_likelihood.numel()))
    draws = torch.from_numpy(np.random.default_rng(0).exponential(size=(rehearsals, len(counts)))).to(counts)
    mixes = torch.nn.functional.normalize(draws * counts.sign(), p=1)
    found = [estimate_prior(log_likelihood, weights=(mix / counts)[labels], tol=1e-4).prior for mix in mixes]
    distances = (mixes - counts / counts.sum()).abs().sum(1) / 2
    squares = (torch.stack(found) - mixes).square().sum(0) / distances.square().sum()
    return ((squares + squares.mean()) / 2).sqrt()  # pooled, since a class with few rows can be lucky


def _caution(log_likelihood: Tensor, counts: Tensor, trained: Tensor, unit: float) -> Tensor:
    """How much to lower each bias. A rare class that is rated too high soaks up the share of many others."""
    counts = counts.clamp(min=0.5)
    # No class may claim more of the validation rows than it has. The fit's prior allows that for a rare one.
    claimed = log_likelihood.add_(counts.log()).softmax(1).sum(0)
    # What a bias fitted on n examples overshoots by is of the order 1 / n.
    overshoot = 1 / (1 + torch.maximum(counts, len(log_likelihood) * trained) / unit)
    return (claimed / counts).clamp(min=1).log() + overshoot


def parameter_prior(trained: Tensor) -> tuple[Tensor, Tensor]:
    """The prior's precision is diag(precision) − trend trendᵀ, by Sherman and Morrison's formula."""
    frequency = trained.log() - trained.log().mean()
    trend = frequency / _BIAS_SD**2 / (_TREND_SD**-2 + frequency @ frequency / _BIAS_SD**2).sqrt()
    return trained.new_tensor([_SLOPE_SD**-2] + [_BIAS_SD**-2] * len(trained)), torch.cat([trend.new_zeros(1), trend])


class Objective:
    """The penalised cross-entropy of `slope · scores + bias + offset`, as a function of (slope, *bias)."""

    def __init__(self, scores: Tensor, labels: Tensor, offset: Tensor, precision: Tensor, trend: Tensor) -> None:
        self.scores, self.labels, self.offset, self.precision, self.trend = scores, labels, offset, precision, trend
        self.counts = torch.bincount(labels, minlength=scores.shape[1]).to(scores)
        self.centre = scores.new_tensor([1.0] + [0.0] * scores.shape[1])

    def solve(self) -> tuple[Tensor, float, Tensor]:
        """The best parameters by Newton's method, with their loss and posterior."""
        parameters = self.centre.clone()
        if self.scores.numel() > 1:
            parameters[0] = 10 / max(10.0, float(self.scores.std()))  # a saturated softmax has no curvature to go by
        loss, posterior = self.evaluate(parameters)
        for _ in range(60):
            gradient, step = self.newton_step(parameters, posterior)
            promised = -float(gradient @ step)
            if promised < 1e-8:
                break
            for halvings in range(30):
                trial = parameters + step / 2**halvings
                trial[0].clamp_(min=_LEAST_SLOPE)
                trial_loss, trial_posterior = self.evaluate(trial)
                if trial_loss < loss:
                    break
            else:
                break
            parameters, loss, posterior = trial, trial_loss, trial_posterior
        return parameters, loss, posterior

    def _prior_times(self, vector: Tensor) -> Tensor:
        return self.precision * vector - self.trend * (self.trend @ vector)

    def evaluate(self, parameters: Tensor) -> tuple[float, Tensor]:
        logits = torch.add(parameters[1:] + self.offset, self.scores, alpha=float(parameters[0]))
        logs, away = logits.log_softmax(1), parameters - self.centre
        loss = away @ self._prior_times(away) / 2 - logs.gather(1, self.labels[:, None]).sum()
        return float(loss), logs.exp_()

    def _slope_terms(self, posterior: Tensor) -> tuple[Tensor, Tensor]:
        """The data's gradient in the slope, and the slope's row of their Hessian."""
        centred = _centred(self.scores, posterior)
        weighted = posterior * centred
        row = torch.cat([(weighted.flatten() @ centred.flatten())[None], weighted.sum(0)])
        return -centred.gather(1, self.labels[:, None]).sum(), row

    def _diagonal(self, posterior: Tensor, slope_row: Tensor) -> Tensor:
        return torch.cat([slope_row[:1], (posterior * (1 - posterior)).sum(0)]) + self.precision

    def newton_step(self, parameters: Tensor, posterior: Tensor) -> tuple[Tensor, Tensor]:
        by_slope, slope_row = self._slope_terms(posterior)
        expected = posterior.sum(0)
        gradient = torch.cat([by_slope[None], expected - self.counts]) + self._prior_times(parameters - self.centre)
        free = torch.ones_like(gradient)
        free[0] = float(parameters[0] > _LEAST_SLOPE or gradient[0] < 0)

        def times(vector: Tensor) -> Tensor:
            by_bias = slope_row[1:] * vector[0] + expected * vector[1:] - posterior.T @ (posterior @ vector[1:])
            return free * (torch.cat([(slope_row @ vector)[None], by_bias]) + self._prior_times(vector))

        diagonal = self._diagonal(posterior, slope_row)
        return gradient, conjugate_gradients(times, diagonal, -free * gradient, 1e-3, 100)[0]

    def covariance(self, posterior: Tensor) -> Tensor:
        slope_row = self._slope_terms(posterior)[1]
        if len(self.counts) > _MOST_CORRELATED:
            return 1 / self._diagonal(posterior, slope_row)
        matrix = torch.vstack([slope_row, count_derivative(self.scores, posterior)])
        return torch.linalg.inv(matrix + self.precision.diag() - torch.outer(self.trend, self.trend))
