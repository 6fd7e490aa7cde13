"""Held-out scores come from one network, and must stand for another.

A member of an ensemble scores the rows that it held out, but their mean predicts. Under a split by time, or `refit`, a
second network predicts. Each has a scale of its own, and where scores crowd together a small difference moves a cut
past most rows. So a held-out score is replaced by the one of the same rank: both networks score the training rows, and
each class's log-odds are matched by their quantiles there.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from rs_lightning.data.source import Split
from rs_lightning.numerics.tensors import exact_kernels
from rs_lightning.run.own_data import delivered
from rs_lightning.run.values import Fitted
from rs_lightning.training.data_module import DataModule

_MOST_VALUES, _LEAST_ROWS = 2_000_000, 1000  # that are compared
_CERTAIN = 1e4


def carrying(validated: Fitted, target: Fitted) -> Callable[[Tensor, slice], Tensor] | None:
    """From the backbone's logits for some validation rows, to log-probabilities as `target` would give under `trained`.

    None if the validated network is the one that predicts.
    """
    if not (validated.splits and validated.splits.val and target.splits):
        return None
    train, held_by = validated.splits.train, validated.splits.val.held_by
    if held_by is None and target.classifier is validated.classifier:
        return None
    most = max(_MOST_VALUES // len(target.model.classes), _LEAST_ROWS)
    shared = np.random.default_rng(0).permutation(np.unique(train.rows))[:most]
    wanted = _sorted_odds(target, replace(target.splits.train, held_by=None), shared)
    members = torch.zeros(len(validated.splits.val), dtype=torch.long) if held_by is None else held_by
    given = {}
    for member in members.unique().tolist():
        alone = train if held_by is None else replace(train, held_by=torch.full_like(held_by, member))
        given[member] = _sorted_odds(validated, alone, shared)

    def carry(logits: Tensor, rows: slice) -> Tensor:
        odds = _log_odds(validated, logits)
        for member, quantiles in given.items():
            own = (members[rows] == member).numpy()
            for k in np.flatnonzero(validated.data.counts["train"]):  # a class that it never saw has no ranks
                odds[own, k] += np.interp(odds[own, k], quantiles[k], wanted[k] - quantiles[k])
        return logsigmoid(torch.from_numpy(odds)).log_softmax(1).float()

    return carry


def _sorted_odds(fitted: Fitted, split: Split, rows: np.ndarray) -> np.ndarray:
    """(K, rows), for the rows of the source that are in `split`. All of it is scored, since groups must be whole."""
    assert isinstance(fitted.module, DataModule)
    kept = np.zeros(len(split), dtype=bool)
    kept[np.intersect1d(split.rows, rows, return_indices=True)[1]] = True
    found, start = [], 0
    for batch in fitted.module.evaluating(split):
        with exact_kernels():
            logits = fitted.classifier.logits_in_groups(*delivered(fitted.module, batch, fitted.classifier.device))
        found.append(_log_odds(fitted, logits[torch.from_numpy(kept[start : (start := start + len(logits))])]))
    return np.sort(np.concatenate(found).T)


def _log_odds(fitted: Fitted, logits: Tensor) -> np.ndarray:
    """Each class against the rest. The likeliest's rest is summed apart, since it may be below float64's precision."""
    head = fitted.model.typed_head
    logs = head.under_prior(logits.to(head.prior.device), "trained").cpu().double().log_softmax(1)
    likeliest = logs.argmax(1, keepdim=True)
    rest = logs.scatter(1, likeliest, -torch.inf).logsumexp(1, keepdim=True)
    return (logs - (-logs.exp()).log1p().scatter(1, likeliest, rest)).clamp(-_CERTAIN, _CERTAIN).numpy()
