"""A logistic regression on a table's own splits, which shows at once whether the network is worth having."""

import warnings

import numpy as np
import torch

from rs_lightning.data.encoders.table import TableEncoder
from rs_lightning.data.source import Data, Split
from rs_lightning.metrics.final import final_scores
from rs_lightning.run.values import Scored

_MOST_WORK = 3e8  # rows by classes by columns. Beyond that it would take longer than a glance is worth.
_MOST_WEIGHTS = 1_000_000
_CHUNK_VALUES = 4_000_000


def print_baseline(scored: Scored) -> None:
    data, counts = scored.trained.validated.splits, scored.trained.validated.data.counts["train"]
    ours = scored.val.scores.get("trained", {}).get("pr_auc")
    if not (data and isinstance(data.encoder, TableEncoder)) or ours is None:
        return
    classes, width = len(data.classes), data.encoder.width
    if len(data.train) * classes * len(data.encoder.columns) > _MOST_WORK or classes * width > _MOST_WEIGHTS:
        return
    theirs = final_scores(_validation_logits(data, data.encoder), data.val.labels, counts)["pr_auc"]
    print(f"Validation PR-AUC is {ours:.3f}. A logistic regression gets {theirs:.3f} on the same rows.")


def _validation_logits(data: Data, encoder: TableEncoder) -> torch.Tensor:
    """Out of fold, where the network's are."""
    from scipy import sparse
    from sklearn.linear_model import LogisticRegression

    def matrix(split: Split) -> sparse.csr_matrix:
        parts = torch.arange(len(split)).split(max(_CHUNK_VALUES // encoder.width, 1))
        return sparse.vstack([sparse.csr_matrix(encoder.scale(split.inputs[part]).numpy()) for part in parts]).tocsr()

    train, labels = matrix(data.train), data.train.labels.numpy()
    if data.val.held_by is None or data.train.held_by is None:
        val, folds = matrix(data.val), [(np.arange(len(labels)), np.arange(len(data.val)))]
    else:
        val, trained_by, held_by = matrix(data.val), data.train.held_by.numpy(), data.val.held_by.numpy()
        folds = [(np.flatnonzero(trained_by != k), np.flatnonzero(held_by == k)) for k in np.unique(held_by)]
    chances = np.zeros((len(data.val), len(data.classes)))
    for learned, held in folds:
        if len(np.unique(labels[learned])) > 1:
            with warnings.catch_warnings(action="ignore"):  # of convergence in the last digits
                model = LogisticRegression().fit(train[learned], labels[learned])
            chances[np.ix_(held, model.classes_)] = model.predict_proba(val[held])
    return torch.from_numpy(np.log(chances.clip(min=1e-30)))
