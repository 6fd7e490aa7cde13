"""Held-out scores come from one network, and must stand for another.

A member of an ensemble scores the rows that it held out, but their mean predicts. Under a split by time, or `refit`, a
second network predicts. Each has a scale of its own, and where scores crowd together a small difference moves a cut
past most rows. So a held-out score is replaced by the one of the same rank: both networks score the training rows, and
each class's log-odds are matched by their quantiles there.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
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


@dataclass(frozen=True)
class StandIns:
    """From the backbone's logits for some validation rows, to log-probabilities as the target would give them."""

    validated: Fitted
    members: np.ndarray  # the one that scores each validation row
    given: dict[int, np.ndarray]  # each one's sorted log-odds, as (classes, rows)
    wanted: np.ndarray  # and the target's
    gaps: np.ndarray  # by how much the two typically differ on a row of each class, once they are on one scale

    def __call__(self, logits: Tensor, rows: slice) -> Tensor:
        odds = _log_odds(self.validated, logits)
        for member, given in self.given.items():
            own = self.members[rows] == member
            for k in np.flatnonzero(self.validated.data.counts["train"]):  # a class that it never saw has no ranks
                odds[own, k] += np.interp(odds[own, k], given[k], self.wanted[k] - given[k])
        return logsigmoid(torch.from_numpy(odds)).log_softmax(1).float()


def stand_ins(validated: Fitted, target: Fitted) -> StandIns | None:
    """None if the validated network is the one that predicts."""
    if not (validated.splits and validated.splits.val and target.splits):
        return None
    train, held_by = validated.splits.train, validated.splits.val.held_by
    if held_by is None and target.classifier is validated.classifier:
        return None
    classes, (rows, first) = len(target.model.classes), np.unique(train.rows, return_index=True)
    kept = np.sort(np.random.default_rng(0).permutation(len(rows))[: max(_MOST_VALUES // classes, _LEAST_ROWS)])
    rows, labels = rows[kept], train.labels.numpy()[first[kept]]
    theirs = _odds_of(target, replace(target.splits.train, held_by=None), rows)
    wanted, own = np.sort(theirs), (labels, np.arange(len(rows)))
    members = np.zeros(len(validated.splits.val), dtype=int) if held_by is None else held_by.numpy()
    given, gaps = {}, []
    for member in np.unique(members).tolist():
        alone = train if held_by is None else replace(train, held_by=torch.full_like(held_by, member))
        odds = _odds_of(validated, alone, rows)
        given[member], ranks = np.sort(odds), odds.argsort().argsort()
        gaps.append(np.abs(wanted[labels, ranks[own]] - theirs[own]))
    typical = pd.Series(np.concatenate(gaps)).groupby(np.tile(labels, len(gaps))).median()
    return StandIns(validated, members, given, wanted, typical.reindex(range(classes), fill_value=0).to_numpy())


def _odds_of(fitted: Fitted, split: Split, rows: np.ndarray) -> np.ndarray:
    """(classes, rows), for these sorted rows of the source. All of `split` is scored, since groups must be whole."""
    assert isinstance(fitted.module, DataModule)
    kept = np.zeros(len(split), dtype=bool)
    kept[np.intersect1d(split.rows, rows, return_indices=True)[1]] = True
    found, start = [], 0
    for batch in fitted.module.evaluating(split):
        with exact_kernels():
            logits = fitted.classifier.logits_in_groups(*delivered(fitted.module, batch, fitted.classifier.device))
        found.append(_log_odds(fitted, logits[torch.from_numpy(kept[start : (start := start + len(logits))])]))
    return np.concatenate(found)[split.rows[kept].argsort()].T


def _log_odds(fitted: Fitted, logits: Tensor) -> np.ndarray:
    """Each class against the rest. The likeliest's rest is summed apart, since it may be below float64's precision."""
    head = fitted.model.typed_head
    logs = head.under_prior(logits.to(head.prior.device), "trained").cpu().double().log_softmax(1)
    likeliest = logs.argmax(1, keepdim=True)
    rest = logs.scatter(1, likeliest, -torch.inf).logsumexp(1, keepdim=True)
    return (logs - (-logs.exp()).log1p().scatter(1, likeliest, rest)).clamp(-_CERTAIN, _CERTAIN).numpy()
