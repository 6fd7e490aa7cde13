"""Calibration by a temperature and a bias per class, with its own uncertainty.

A model's scores are `z = log(probability / training share)`, and its calibrated log-likelihoods `slope · z + bias`.
The fit adds the log of the validation counts to these, so the validation mix need not be the training mix.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from rs_lightning.core.curvature import conjugate_gradients

# Prior standard deviations. They keep the fit finite on separable data, and decide for classes with few examples.
_SLOPE_SD = 0.5
_BIAS_SD = 0.7
# Models err alike on classes of like frequency, so the biases share a trend in the log of the training share.
_TREND_SD = 0.5
_LEAST_SLOPE = 1e-6  # a negative slope would reverse the model's ranking
_MOST_CELLS = 10_000_000  # rows × classes that a fit reads
_MOST_CORRELATED = 128  # classes up to which the whole covariance is kept


@dataclass(frozen=True)
class Calibration:
    """The fitted parameters, and the covariance of (slope, *bias): a matrix, or its diagonal for many classes."""

    slope: float
    bias: Tensor
    covariance: Tensor

    def log_likelihood(self, scores: Tensor) -> Tensor:
        return torch.add(self.bias.to(scores), scores, alpha=self.slope)

    def spread(self, derivative: Tensor) -> Tensor:
        """The covariance that the fit's noise gives to quantities with this derivative in (slope, *bias)."""
        covariance = self.covariance.to(derivative)
        return (derivative @ covariance if covariance.ndim == 2 else derivative * covariance) @ derivative.T


def count_derivative(scores: Tensor, posterior: Tensor) -> Tensor:
    """The (K, 1 + K) derivative of the expected class counts, `posterior.sum(0)`, in (slope, *bias)."""
    by_slope = (posterior * _centred(scores, posterior)).sum(0)
    return torch.column_stack([by_slope, posterior.sum(0).diag() - posterior.T @ posterior])


def _centred(scores: Tensor, posterior: Tensor) -> Tensor:
    return scores - (posterior * scores).sum(1, keepdim=True)


def rows_to_fit(labels: Tensor, classes: int) -> Tensor:
    """All rows, or for a huge validation set an even spread of each common class's rows. Rare classes keep theirs."""
    counts = torch.bincount(labels, minlength=classes)
    room, cap = _MOST_CELLS // classes, int(counts.max())
    while cap > 1 and counts.clamp(max=cap).sum() > room:
        cap = int(cap * 0.95)
    order = labels.argsort(stable=True)
    size = counts[labels[order]]
    rank = torch.arange(len(labels), device=labels.device) - (counts.cumsum(0) - counts)[labels[order]]
    return order[rank * cap % size < cap]


def fit_calibration(scores: Tensor, labels: Tensor, trained: Tensor) -> Calibration:
    """The most probable slope and biases, by Newton's method, with Laplace's approximation for their covariance."""
    problem = _Problem(scores, labels, trained)
    parameters = problem.centre.clone()
    parameters[0] = 1 / max(1.0, float(scores.std()) / 10) if scores.numel() > 1 else 1  # start short of saturation
    loss, posterior = problem.evaluate(parameters)
    for _ in range(60):
        gradient, step = problem.newton_step(parameters, posterior)
        promised = -float(gradient @ step)
        if promised < 1e-8:
            break
        for halvings in range(30):
            trial = parameters + step / 2**halvings
            trial[0].clamp_(min=_LEAST_SLOPE)
            trial_loss, trial_posterior = problem.evaluate(trial)
            if trial_loss < loss:
                break
        else:
            break
        parameters, loss, posterior = trial, trial_loss, trial_posterior
    return Calibration(float(parameters[0]), parameters[1:].cpu(), problem.covariance(posterior).cpu())


class _Problem:
    """The penalised cross-entropy of the validation labels, as a function of (slope, *bias)."""

    def __init__(self, scores: Tensor, labels: Tensor, trained: Tensor) -> None:
        self.scores, self.labels = scores, labels
        classes = scores.shape[1]
        self.counts = torch.bincount(labels, minlength=classes).to(scores)
        self.centre = scores.new_tensor([1.0] + [0.0] * classes)
        # The prior's precision is diag(self.precision) − trend trendᵀ, by Sherman and Morrison's formula.
        self.precision = scores.new_tensor([_SLOPE_SD**-2] + [_BIAS_SD**-2] * classes)
        frequency = trained.log() - trained.log().mean()
        trend = frequency / _BIAS_SD**2 / (_TREND_SD**-2 + frequency @ frequency / _BIAS_SD**2).sqrt()
        self.trend = torch.cat([trend.new_zeros(1), trend])

    def _prior_times(self, vector: Tensor) -> Tensor:
        return self.precision * vector - self.trend * (self.trend @ vector)

    def evaluate(self, parameters: Tensor) -> tuple[float, Tensor]:
        logits = torch.add(parameters[1:] + self.counts.log(), self.scores, alpha=float(parameters[0]))
        logs, offset = logits.log_softmax(1), parameters - self.centre
        loss = offset @ self._prior_times(offset) / 2 - logs.gather(1, self.labels[:, None]).sum()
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
