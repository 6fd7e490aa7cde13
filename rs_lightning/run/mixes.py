"""One trained model on subsets of its test set that have other class mixes."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rs_lightning.data.profiles import most_that_fit
from rs_lightning.errors import InputError
from rs_lightning.metrics.final import final_scores
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.run.scoring import HeldOut


@torch.no_grad()
def score_mixes(model: SavedModel, test: HeldOut, ratios: Sequence[float], seed: int) -> dict[str, dict[str, Any]]:
    """By ratio and prior. A mix's rows depend on its ratio and `seed` alone, so all heads meet the same."""
    if not ratios:
        return {}
    logits, labels, counts = test.logits, test.labels, model.train_counts
    assert counts is not None
    if len(labels) < sum(test.scores["trained"]["support"]):
        raise InputError(
            "test_mixes needs a class index for each test example, and all their logits in memory. Leave it out, or "
            "use a smaller test set. Repeating the command goes on from the checkpoints."
        )
    mixes, alike = {}, model.shift.rows_per_unit if model.shift else None
    for ratio in ratios:
        rows = _drawn(labels.numpy(), np.array(counts), ratio, seed)
        adapted = _under_priors(model, logits[rows], labels[rows])
        scores = {prior: final_scores(own, labels[rows], counts, rows_per_unit=alike) for prior, own in adapted.items()}
        mixes[f"{ratio:.15g}"] = {
            prior: {name: value for name, value in own.items() if not name.startswith("confusion")}
            for prior, own in scores.items()
        }
    return mixes


def _drawn(labels: np.ndarray, train_counts: np.ndarray, ratio: float, seed: int) -> Tensor:
    """As many rows as fit without repeats, falling off from the class that training had most of, or least of."""
    available = np.bincount(labels, minlength=len(train_counts))
    order = [label for label in np.argsort(-train_counts, kind="stable") if available[label]]
    sizes = np.zeros(len(available))
    sizes[order if ratio > 0 else order[::-1]] = abs(ratio) ** -np.linspace(0, 1, len(order))
    wanted = most_that_fit(sizes, available)
    if not wanted[order].all():
        warnings.warn(
            f"The test set is too small for the mix {ratio:g}, so its ratio is {wanted.max()}: each class keeps a row.",
            stacklevel=2,
        )
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    rows = [shuffled[labels[shuffled] == label][: max(wanted[label], 1)] for label in order]
    return torch.from_numpy(np.sort(np.concatenate(rows)))


def _under_priors(model: SavedModel, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """A user's own head that cannot change its prior has `trained` alone."""
    head = model.typed_head
    logits = logits.to(head.prior.device)
    adapted = {"trained": head.under_prior(logits, "trained")}
    if model.shift is not None:
        adapted["uniform"] = head.for_prior(logits, "uniform")
        adapted["estimate"] = model.shift.adapt(head.for_prior(logits, model.shift.trained).cpu()).log()
        adapted["known"] = head.for_prior(logits, labels.bincount(minlength=len(model.classes)))
    return adapted
