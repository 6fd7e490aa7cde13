"""Noticing outputs that rank the classes the wrong way round, as those with swapped columns do."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rs_lightning.shift.calibration import rows_to_fit
from rs_lightning.shift.held_out import log_odds

_MOST_ROWS, _MOST_CLASSES = 20_000, 32
_REVERSED = 0.4  # as ROC-AUC. Noise falls a little below 0.5 where it is pooled over folds.
_STANDARD_ERRORS = 4
_LEAST_SHARE = 0.1  # of the rows. A sound model may well be wrong about some rare classes.


def complaint(scores: Tensor, labels: Tensor, classes: Sequence[Any], rows_per_unit: np.ndarray) -> str:
    """The cause and the remedy if two or more classes are ranked clearly worse than by chance, or else nothing."""
    from scipy.stats import rankdata

    counts = np.bincount(labels, minlength=len(classes))
    few = rows_to_fit(labels, len(classes), _MOST_ROWS)
    scores, labels = scores[few].cpu(), labels[few]
    worth = np.minimum(torch.bincount(labels, minlength=len(classes)).numpy(), counts / rows_per_unit)
    areas = {}
    for column in np.argsort(-counts, kind="stable")[:_MOST_CLASSES].tolist():
        own = (labels == column).numpy()
        if own.any() and not own.all():
            area = (rankdata(log_odds(scores, column))[own].mean() - (own.sum() + 1) / 2) / (~own).sum()
            error = np.sqrt((1 / worth[column] + 1 / (worth.sum() - worth[column])) / 12)  # Mann and Whitney's
            if area < min(_REVERSED, 0.5 - _STANDARD_ERRORS * error):
                areas[column] = area
    if len(areas) < 2 or counts[list(areas)].sum() < _LEAST_SHARE * counts.sum():
        return ""
    worst = min(areas, key=areas.__getitem__)
    vector = f" A vector is read as the probability of the second, {classes[1]!r}." * (len(classes) == 2)
    return (
        f"The outputs are worse than chance: the ROC-AUC of {classes[worst]!r} is {areas[worst]:.2f}. Their columns "
        f"were taken for {list(classes[:5])}{' and so on' * (len(classes) > 5)}, which is likely the wrong order."
        f"{vector} Pass classes= in the columns' order, and check that the labels are in the rows' order."
    )
