"""Estimating the mix of new data that comes in chunks, in bounded memory."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rs_lightning.errors import InputError
from rs_lightning.numerics.class_names import is_missing
from rs_lightning.prediction.inference import Inference
from rs_lightning.shift.check import Tally
from rs_lightning.shift.histograms import tally
from rs_lightning.shift.verdict import ShiftEstimate

_MOST_VALUES, _LEAST_ROWS = 2_000_000, 10_000


class Sample:
    """Every labelled row's logits, a random sample of the others', and a tally of all the rows' features.

    The sample does not depend on the chunks' sizes.
    """

    def __init__(self) -> None:
        self.labels: list[Any] = []  # of the first rows of `logits`
        self.tally: Tally | None = None
        self._labelled: list[Tensor] = []
        self._others: list[Tensor] = []
        self._draws = np.empty(0)
        self._stream = np.random.default_rng(0)

    def add(self, logits: Tensor, features: np.ndarray | None = None, labels: Sequence[Any] | None = None) -> None:
        """Take rows of what `Inference.observe` gave. `labels` are class names, and None, NaN or "" where unknown."""
        if features is not None:
            self.tally = Tally(tally(features) + (self.tally.counts if self.tally else 0))
        if labels is not None:
            if len(labels) != len(logits):
                raise InputError(f"There are {len(logits)} rows but {len(labels)} labels. Pass one label per row.")
            known = [not is_missing(label) for label in labels]
            self.labels += compress(labels, known)
            mask = torch.tensor(known, dtype=torch.bool)
            self._labelled.append(logits[mask])
            logits = logits[~mask]
        self._others.append(logits)
        self._draws = np.concatenate([self._draws, self._stream.random(len(logits))])
        limit = max(_MOST_VALUES // logits.shape[1], _LEAST_ROWS)
        if len(self._draws) > limit:
            kept = self._draws <= np.partition(self._draws, limit - 1)[limit - 1]
            self._others, self._draws = [torch.cat(self._others)[kept]], self._draws[kept]

    @property
    def logits(self) -> Tensor:
        return torch.cat(self._labelled + self._others) if self._others else torch.empty(0)


def estimate(
    inference: Inference, sample: Sample, confidence: float = 0.95, labels: Sequence[Any] | None = None
) -> ShiftEstimate:
    """`labels` stand in for `sample.labels`, so that some can be hidden as None."""
    shift, logits = inference.shift, sample.logits
    labels = sample.labels if labels is None else labels
    labels = [*labels, *[None] * (len(logits) - len(labels))] if len(labels) else None
    outputs = inference.rule(inference.counted_mix)(logits)
    return shift.estimate(outputs, confidence=confidence, features=sample.tally, labels=labels)
