"""The temperature and biases that a saved model's probabilities are corrected by."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rs_lightning.numerics.intervals import effective_rows
from rs_lightning.numerics.mix import Adjustment, as_shares
from rs_lightning.shift.calibration import Objective, parameter_prior, rows_to_fit

_LEAST_SPREAD = 0.02  # of the corrected logits


def fit_correction(
    logits: Tensor, labels: Tensor, counts: Sequence[int], units: np.ndarray | None, *, follows_mix: bool = False
) -> Adjustment:
    """From held-out logits under `uniform` to log-likelihoods. The held-out rows may have any mix.

    Logits that follow each group's mix have allowed for that of the held-out rows already.
    Unlike a `Calibration`, which is for estimating a mix, this holds no class back out of caution.
    """
    trained = as_shares(counts, len(counts))
    known, bias = trained > 0, torch.zeros(len(counts), dtype=torch.float64)
    rows = known[labels].nonzero().squeeze(1)
    if not len(rows):
        return Adjustment(1.0, bias)
    labels = (known.cumsum(0) - 1)[labels[rows]]
    chosen = rows_to_fit(labels, int(known.sum()))
    rows, labels = rows[chosen], labels[chosen]
    scores = logits[rows][:, known].double().log_softmax(1).clamp(min=-1e4)
    precision, trend = parameter_prior(trained[known])
    if units is not None:  # rows that repeat each other must not outweigh the prior
        which, right = np.unique(units[rows], return_inverse=True)[1], (scores.argmax(1) == labels).numpy()
        repeats = len(rows) / effective_rows(np.bincount(which, right), np.bincount(which))
        precision, trend = precision * repeats, trend * repeats**0.5
    offset = torch.bincount(labels, minlength=scores.shape[1]).double().log()
    found = Objective(scores, labels, trained[known].log() if follows_mix else offset, precision, trend).solve()[0]
    # Without any skill the slope is nil, and rounding would tie all rows.
    slope = max(float(found[0]), min(_LEAST_SPREAD / max(float(scores.std(0, correction=0).max()), 1e-9), 1.0))
    return Adjustment(slope, bias.masked_scatter(known, found[1:]))
