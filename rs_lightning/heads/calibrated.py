"""A trained head whose probabilities are corrected by held-out rows."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rs_lightning.heads.base import Head
from rs_lightning.numerics.mix import Adjustment, add_per_class


@dataclass(frozen=True)
class Correction:
    """`slope · logits + bias` turns a head's logits under `uniform` into log-likelihoods, for any prior."""

    slope: float
    bias: list[float]
    trained: list[float] | list[int]  # the counts that the prior `trained` stands for


class CalibratedHead(Head):
    """For prediction alone. It shares the head's state."""

    def __init__(self, head: Head, correction: Correction) -> None:
        super().__init__(len(head.prior), correction.trained)
        self.to(head.prior.device)
        self.head, self.adjustment = head, Adjustment(float(correction.slope), torch.tensor(correction.bias))
        bias = self.adjustment.offset
        if not (0 < correction.slope < torch.inf and bias.shape == self.prior.shape and bias.isfinite().all()):
            raise ValueError("the correction does not fit the classes")

    @property
    def takes_groups(self) -> bool:
        return self.head.takes_groups

    def in_groups(self, logits: Tensor, groups: Tensor | None, mask: Tensor | None = None) -> Tensor:
        return self.head.in_groups(logits, groups, mask)

    def forward(self, logits: Tensor, *, mask: Tensor | None = None, target: Tensor | None = None) -> Tensor:
        return self._under(logits, self.prior.log())

    def _under(self, logits: Tensor, log_shares: Tensor) -> Tensor:
        return add_per_class(self.adjustment(self.head.for_prior(logits, "uniform")), log_shares)
