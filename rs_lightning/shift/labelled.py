"""What a random few labels among the new rows tell, whatever else has changed: the mix, and new biases."""

from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from rs_lightning.numerics.mix import Adjustment
from rs_lightning.shift.calibration import Objective

# Prior standard deviations of the slope and the biases: after drift, and where nothing speaks against the logits.
_DRIFTED_SD, _STEADY_SD = (0.5, 1.0), (0.2, 0.4)
_NOT_RANDOM = 1e-4  # the p-value below which the labelled rows count as chosen
_MOST_COMPARED = 10  # classes


def look_random(probabilities: Tensor, labelled: Tensor) -> bool:
    """Whether the labelled rows' outputs are like the others'. Rows that an alert picked for review are not."""
    from scipy.stats import mannwhitneyu

    if labelled.all() or probabilities.shape[1] < 2:
        return True
    likeliest = probabilities.sum(0).argsort(descending=True)[:_MOST_COMPARED]
    values = probabilities[:, likeliest].numpy()
    p_values = mannwhitneyu(values[labelled.numpy()], values[~labelled.numpy()], method="asymptotic").pvalue
    return not (p_values < _NOT_RANDOM / len(p_values)).any()


def powered_mix(
    probabilities: Tensor, labelled: Tensor, labels: Tensor, confidence: float
) -> tuple[np.ndarray, np.ndarray]:
    """Prediction-powered inference: the (3, K) shares and their intervals' ends, and each share's worth in labels.

    Each class's share among the labels is corrected by how far those rows' probabilities lie from all the rows'.
    Its interval is Wilson's for the number of labels that would be as precise. `labels` may hold UNKNOWN.
    """
    rows, count = len(probabilities), len(labels)
    seen = probabilities[labelled]
    centred = seen - seen.mean(0)
    known = labels >= 0
    plain = torch.bincount(labels[known], minlength=seen.shape[1]).double() / count
    products = torch.zeros_like(plain).index_add_(0, labels[known], centred[known, labels[known]])
    # The spread of all the rows stands in where the labelled ones happen to be too alike.
    squares = torch.maximum(centred.square().sum(0), count * probabilities.var(0, correction=0) / 2).clamp(min=1e-12)
    weight = (products / squares).clamp(0, 2)
    mix = (plain + weight * (probabilities.mean(0) - seen.mean(0))).clamp(0, 1)
    mix *= plain.sum() / mix.sum().clamp(min=1e-12)
    # One error more than was seen: a model that is right on every labelled row is not thereby perfect.
    explained = (weight * products / (count * plain * (1 - plain) + 1)).clamp(0, 1)
    explained = (explained - (1 - explained) / max(count - 2, 1)).clamp(min=0)
    sizes = 1 / ((1 - explained) / count + explained / rows)
    powered = _wilson(mix, sizes, confidence)
    alone = _wilson(plain, torch.full_like(plain, count), confidence)
    low, high = torch.where(powered.diff(dim=0) <= alone.diff(dim=0), powered, alone)
    return torch.stack([mix, low.minimum(mix), high.maximum(mix)]).numpy(), sizes.numpy()


def _wilson(share: Tensor, size: Tensor, confidence: float) -> Tensor:
    ratio = NormalDist().inv_cdf((1 + confidence) / 2) ** 2 / size
    half = (ratio * share * (1 - share) + ratio**2 / 4).clamp(min=0).sqrt()
    return ((share + ratio / 2 + torch.stack([-half, half])) / (1 + ratio)).clamp(0, 1)


def refit(logits: Tensor, labels: Tensor, *, drifted: bool) -> Adjustment:
    """The most probable slope and biases for these logits, under a prior that holds them near "no change"."""
    classes, (slope_sd, bias_sd) = logits.shape[1], _DRIFTED_SD if drifted else _STEADY_SD
    precision = logits.new_tensor([slope_sd**-2] + [bias_sd**-2] * classes)
    parameters = Objective(logits, labels, logits.new_zeros(classes), precision, torch.zeros_like(precision)).solve()[0]
    return Adjustment(float(parameters[0]), parameters[1:])
