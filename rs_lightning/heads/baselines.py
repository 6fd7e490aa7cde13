"""The usual remedies for imbalance, as heads to compare with.

Each one's `prior` is the mix that its eval-mode logits assume, which need not be its `training_mix`.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from rs_lightning.errors import InputError
from rs_lightning.heads.empirical import EmpiricalHead
from rs_lightning.heads.softmax import SoftmaxHead
from rs_lightning.numerics.mix import Mix, add_per_class, as_shares, floored_log
from rs_lightning.numerics.ranks import sum_over_ranks_


class _Rebalanced(SoftmaxHead):
    """A softmax head whose classes count `weights` times as much as their labels alone would."""

    def __init__(self, counts: Tensor, weights: Tensor) -> None:
        super().__init__(len(counts), prior=torch.where(counts > 0, counts * weights, 0.0))
        self._add_state("training_mix", counts / counts.sum())

    @property
    def training_mix(self) -> Tensor:
        return self._buffers["training_mix"]  # type: ignore[return-value]


class _Uniform(_Rebalanced):
    """One whose classes all count alike."""

    def __init__(self, num_classes: int, *, prior: Mix) -> None:
        shares = as_shares(prior, num_classes)
        super().__init__(shares, 1 / shares)


class ResampledHead(_Uniform):
    """For training on batches that draw every class equally often."""

    resamples = True


class PostHocHead(_Uniform):
    """Trains as softmax, and subtracts the log of the training mix in eval mode (Menon et al., 2021)."""

    def forward(self, logits: Tensor, *, mask: Tensor | None = None, target: Tensor | None = None) -> Tensor:
        self._check(logits, mask)
        return logits if self.training else self.for_prior(logits, "uniform")

    def _learned_log_mix(self) -> Tensor:
        return floored_log(self.training_mix)


class WeightedHead(_Rebalanced):
    """Weights each class's loss by the inverse of its effective count, (1 − βⁿ) / (1 − β) (Cui et al., 2019).

    β = 1 is the inverse of the count itself; below 1, `prior` must be counts. γ > 0 gives the focal loss, which is
    not a proper scoring rule, so `prior` then accounts for the weights alone.
    """

    def __init__(self, num_classes: int, *, prior: Mix, beta: float = 1.0, gamma: float = 0.0) -> None:
        if not (0 <= beta <= 1 and gamma >= 0):
            raise InputError(f"beta must be from 0 to 1 and gamma from 0 up, got beta={beta} and gamma={gamma}.")
        shares = as_shares(prior, num_classes)
        counts = shares * float(sum(prior.values() if isinstance(prior, Mapping) else prior))
        if beta < 1 and counts.max() < 0.999:
            raise InputError(
                "With beta below 1 the weights depend on each class's size. Give counts as prior, not shares."
            )
        super().__init__(shares, 1 / (counts if beta == 1 else 1 - beta**counts))
        self.gamma = gamma

    def class_losses(self, log_probabilities: Tensor) -> Tensor:
        """Each sample's loss for each possible label. The weights average 1 over the training labels."""
        weights = torch.where(self.training_mix > 0, self.prior / self.training_mix, 0.0)
        losses = -log_probabilities * weights.view(-1, *[1] * (log_probabilities.ndim - 2))
        if self.gamma == 0:
            return losses
        return losses * (-log_probabilities.expm1()).clamp_min(1e-12) ** self.gamma


class BatchCountsHead(EmpiricalHead):
    """The empirical head with each training batch's own label counts, plus `smoothing` samples of the overall mix."""

    def __init__(self, num_classes: int, *, prior: Mix, smoothing: float = 10.0) -> None:
        super().__init__(num_classes, prior=prior)
        if not smoothing > 0:
            raise InputError(f"smoothing must be a number of samples above 0, got {smoothing!r}.")
        self.smoothing = smoothing
        self._add_state("latest_prior", self._initial["prior"])

    @property
    def batch_prior(self) -> Tensor:
        return self.get_buffer("latest_prior")

    def forward(self, logits: Tensor, *, mask: Tensor | None = None, target: Tensor | None = None) -> Tensor:
        if not self.training:
            return super().forward(logits, mask=mask)
        self._check(logits, mask)
        if target is None:
            raise InputError("BatchCountsHead counts the labels in training. Call it as head(logits, target=labels).")
        if target.is_floating_point():
            labels = target.movedim(1, -1).flatten(0, -2)
        else:
            labels = target.reshape(-1, 1) == torch.arange(self.num_classes, device=target.device)
        if mask is not None:
            labels = labels * mask.reshape(-1, 1)
        counts = sum_over_ranks_(labels.sum(0, dtype=self.prior.dtype)) + self.smoothing * self.prior
        return add_per_class(logits, floored_log(self.batch_prior.copy_(counts / counts.sum())))
