"""Where to cut a column of numbers into bins."""

import numpy as np
import torch
from torch import Tensor

_MOST_STEPS = 4
_MOST_CLASSES = 200  # a tree's time grows with their number
# What a step must tell of the labels, beyond a bit per class. All members of an ensemble share the bins, so a step
# that a few rows could make up would show each member its held-out labels.
_LEAST_BITS = 20
_STEP_SHARE = 400  # a step's bin reaches this fraction of the rows to either side


def bin_edges(values: Tensor, labels: Tensor | None, bins: int) -> Tensor:
    """A narrow bin wherever the labels change sharply, as at a clinical threshold, and quantiles for the rest."""
    values, order = values.sort()
    steps = np.empty(0, int) if labels is None else _steps(values.numpy(force=True), labels[order].numpy(force=True))
    reach, last = max(len(values) // _STEP_SHARE, 1), len(values) - 1
    quantiles = np.linspace(0, last, bins + 1 - 2 * len(steps)).astype(int)
    return values[torch.from_numpy(np.sort(np.r_[quantiles, steps - reach, steps + reach - 1].clip(0, last)))]


def _steps(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Where a small tree splits the sorted values, as positions among them."""
    from sklearn.tree import DecisionTreeClassifier  # slow to import, and only training needs it

    classes = len(np.unique(labels))
    if classes > min(_MOST_CLASSES, len(labels) / 2):
        return np.empty(0, int)
    tree = DecisionTreeClassifier(
        criterion="entropy",
        max_leaf_nodes=_MOST_STEPS + 1,
        min_samples_leaf=5,
        min_impurity_decrease=(_LEAST_BITS + classes) / len(labels),
        random_state=0,
    ).fit(values[:, None], labels)
    return np.searchsorted(values, tree.tree_.threshold[tree.tree_.feature >= 0], side="right")
