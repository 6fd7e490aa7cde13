"""The label-distribution-aware margin loss with deferred reweighting (Cao et al., 2019)."""

import torch
from torch import Tensor

from rs_lightning.errors import InputError
from rs_lightning.heads.baselines import WeightedHead
from rs_lightning.numerics.mix import Mix


class LDAMHead(WeightedHead):
    """In training, lowers the true class's logit by a margin in proportion to its count to the power −1/4.

    The paper takes its margins from scaled cosines. Here they come off the backbone's logits, whatever those are.

    Args:
        margin: The rarest class's.
        defer: The fraction of training after which the loss is weighted, as `WeightedHead` does with `beta`.

    >>> head = LDAMHead(2, prior=[1600, 100], margin=2)
    >>> head(torch.zeros(2, 2), target=torch.tensor([0, 1]))
    tensor([[-1.,  0.],
            [ 0., -2.]])
    """

    margins: Tensor
    weighted_mix: Tensor

    def __init__(
        self, num_classes: int, *, prior: Mix, margin: float = 1.0, defer: float = 0.8, beta: float = 0.9999
    ) -> None:
        if not (margin >= 0 and 0 <= defer <= 1):
            raise InputError(f"margin must be from 0 up and defer from 0 to 1, got margin={margin} and defer={defer}.")
        super().__init__(num_classes, prior=prior, beta=beta)
        self.margin, self.defer = margin, defer
        shares = self._initial["training_mix"]
        self._add_state("margins", margin * torch.where(shares > 0, shares[shares > 0].min() / shares, 0.0) ** 0.25)
        self._add_state("weighted_mix", self._initial["prior"])
        self._add_state("prior", shares)

    def set_progress(self, fraction: float) -> None:
        """The weights follow from `prior`, so a checkpoint of any epoch knows the mix that its logits assume."""
        self.prior.copy_(self.weighted_mix if fraction >= self.defer else self.training_mix)

    def forward(self, logits: Tensor, *, mask: Tensor | None = None, target: Tensor | None = None) -> Tensor:
        self._check(logits, mask)
        if not self.training:
            return logits
        if target is None:
            raise InputError("LDAMHead needs the labels in training. Call it as head(logits, target=labels).")
        shape = (-1, *[1] * (logits.ndim - 2))
        if not target.is_floating_point():
            target = target.unsqueeze(1) == torch.arange(self.num_classes, device=target.device).view(shape)
        return logits - (target * self.margins.view(shape)).to(logits.dtype)
