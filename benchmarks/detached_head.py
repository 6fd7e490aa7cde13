"""A diagnostic head, for measuring what the gradient through π does."""

import torch
from torch import Tensor

from rs_lightning import ResponsibleHead


class DetachedHead(ResponsibleHead):
    """The same forward pass on (N, K) logits, with π_C a constant in the backward pass."""

    def forward(self, logits: Tensor, *, mask: Tensor | None = None, target: Tensor | None = None) -> Tensor:
        if not self.training:
            return super().forward(logits, mask=mask)
        with torch.no_grad():
            super().forward(logits, mask=mask)
        return logits + self.batch_prior.log()
