"""How far noise, in the new sample and in the calibration, can move an estimated mix."""

from statistics import NormalDist

import torch
from torch import Tensor

from rs_lightning.shift.calibration import Calibration, count_derivative
from rs_lightning.solver.estimate import estimate_prior

# Rehearsals reweight a few rows heavily, which overstates the misfit. This part of it keeps coverage near nominal.
_MISFIT_PART = 0.6


def _one_row_of_each(rows: int, calibration: Calibration) -> float:
    """The number of new rows that weigh as much as an independent new row and validation row together."""
    return float(calibration.unit_of(rows).mean()) + rows / max(
        float(calibration.counts.sum()), len(calibration.counts)
    )


def _repeats(posterior: Tensor, calibration: Calibration) -> Tensor:
    """How many times more each new row's noise counts, because the rows of its unit share it."""
    return posterior @ (calibration.unit_of(len(posterior)).to(posterior) - 1)


def pseudo_counts(rows: int, calibration: Calibration) -> Tensor:
    """Keep a class with few validation rows from being estimated at zero, for at most 5% of the rows in all."""
    most = min(_one_row_of_each(rows, calibration), 0.05 * rows / len(calibration.counts))
    return most * 10 / (10 + calibration.counts)


def standard_errors(scores: Tensor, calibration: Calibration, estimate: Tensor) -> Tensor:
    """Each share's standard error: both samples' noise, by the delta method, and the calibration's misfit."""
    rows, classes = scores.shape
    validation_rows = max(float(calibration.counts.sum()), 1)
    # On the boundary a share has no derivative, so expand about a mix held inside by one row of either sample.
    pseudo_count = _one_row_of_each(rows, calibration)
    logs = calibration.log_likelihood(scores)
    mix = estimate_prior(logs, smoothing=pseudo_count).prior
    total = rows + classes * pseudo_count
    posterior = logs.add_(mix.log()).softmax(1)
    derivative, repeats = count_derivative(scores, posterior), _repeats(posterior, calibration)
    inverse = torch.linalg.inv((total * mix).diag() - derivative[:, 1:])  # of the information about log(mix)
    squared_scale = (mix * total / rows).square()
    from_sample = (inverse.diagonal() - 1 / total).clamp(min=0) * squared_scale
    influence = (posterior.sub_(mix) @ inverse).square_().add_(1e-300)
    from_sample *= 1 + repeats @ influence / influence.sum(0)
    from_fit = calibration.spread(inverse @ derivative).diagonal() * squared_scale
    distance = (estimate - calibration.counts.to(mix) / validation_rows).abs().sum() / 2
    from_misfit = (_MISFIT_PART * calibration.misfit.to(mix) * distance).square()
    return (from_sample + torch.maximum(from_fit, from_misfit)).sqrt()  # the misfit includes the fit's noise


def intervals(mix: Tensor, errors: Tensor, confidence: float) -> tuple[Tensor, Tensor]:
    """The hull of Wald's interval, which can reach 0 and 1, and Wilson's, which is wide enough next to them."""
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    margin = errors.clamp(1e-12, 0.5)
    share = mix.clamp(margin, 1 - margin)
    ratio = (z * errors) ** 2 / (share * (1 - share))  # z² over the size of a labelled sample that is as precise
    centre = (mix + ratio / 2) / (1 + ratio)
    half = (ratio * mix * (1 - mix) + ratio**2 / 4).sqrt() / (1 + ratio)
    low, high = torch.minimum(centre - half, mix - z * errors), torch.maximum(centre + half, mix + z * errors)
    return low.clamp(0, 1), high.clamp(0, 1)


def evidence(
    scores: Tensor, calibration: Calibration, mix: Tensor, trained: Tensor, trained_rows: float
) -> tuple[float, float]:
    """The p-value of "nothing has shifted", and the part of the apparent shift that noise does not explain.

    The statistic is the likelihood ratio, scaled down by the noise of the calibration and of the training mix itself,
    which was counted on `trained_rows` independent rows.
    """
    rows, classes = scores.shape
    if classes == 1:
        return 1.0, 0.0
    logs = calibration.log_likelihood(scores)
    ratio = 2 * float(((logs + mix.log()).logsumexp(1) - (logs + trained.log()).logsumexp(1)).sum())
    posterior = logs.add_(trained.log()).softmax(1)
    from_calibration = calibration.spread(count_derivative(scores, posterior))
    repeats = _repeats(posterior, calibration)
    surprise = posterior.sub_(trained)
    score = surprise.sum(0)
    from_sample = surprise.T @ surprise + (1e-6 * rows * trained).diag()
    from_all = from_sample * (1 + rows / trained_rows) + (repeats * surprise.T) @ surprise + from_calibration
    alone, together = (float(score @ torch.linalg.solve(noise, score)) for noise in (from_sample, from_all))
    statistic = ratio * together / alone if alone > 0 else 0.0
    # A class with few expected rows adds up to 1.16 to the statistic's mean, rather than 1.
    freedom = classes - 1 + (calibration.unit_of(rows).to(trained) / (6 * rows * trained)).clamp(max=0.16).sum().cpu()
    if statistic <= 0:
        return 1.0, 0.0
    p_value = torch.special.gammaincc(freedom / 2, freedom.new_tensor(statistic / 2))
    return float(p_value), max(0.0, 1 - float(freedom) / statistic)
