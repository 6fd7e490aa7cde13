"""The head that leaves the training mix in the backbone's logits."""

from typing import Any

import torch
from torch import Tensor

from rs_lightning.errors import InputError
from rs_lightning.heads.base import Head
from rs_lightning.numerics.mix import Mix, add_per_class, floored_log


class SoftmaxHead(Head):
    """Leaves the logits as they are. Given the training labels' counts, `for_prior` adjusts them post hoc.

    >>> head = SoftmaxHead(2, prior=[90, 10])
    >>> head.for_prior(torch.tensor([[1.0, 0.0]]), "uniform").argmax(1)
    tensor([1])
    """

    has_prior: Tensor
    _mirrored: Tensor | None = None  # the buffer that `_has_prior` was read from

    def __init__(self, num_classes: int, *, prior: Mix | None = None) -> None:
        super().__init__(num_classes, prior)
        self._add_state("has_prior", torch.tensor(float(prior is not None), device="cpu"))
        # Mirrors the buffer, so that `for_prior` does not wait for the device, and can be compiled or exported.
        self._has_prior = prior is not None

    @property
    def knows_counts(self) -> bool:
        if not torch.compiler.is_compiling() and self._mirrored is not self.has_prior:  # some loaders swap buffers
            self._mirror()
        return self._has_prior

    def forward(self, logits: Tensor, *, mask: Tensor | None = None, target: Tensor | None = None) -> Tensor:
        self._check(logits, mask)
        return logits

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._mirror()

    @property
    def wants_counts(self) -> bool:
        return not self.knows_counts

    def take_counts(self, counts: Tensor) -> None:
        self.prior.copy_(counts / counts.sum())
        if not self._has_prior:
            self.has_prior.fill_(1)
            self._mirror()

    def _under(self, logits: Tensor, log_shares: Tensor) -> Tensor:
        return add_per_class(logits, log_shares - self._learned_log_mix())

    def _learned_log_mix(self) -> Tensor:
        """The log of the mix that training builds into the backbone's logits."""
        if not self.knows_counts:
            raise InputError(
                "SoftmaxHead cannot change the prior without knowing the training mix. "
                "Build it as SoftmaxHead(num_classes, prior=training_label_counts)."
            )
        return floored_log(self.prior)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        if {f"{prefix}prior", f"{prefix}seen"} <= state_dict.keys() and f"{prefix}has_prior" not in state_dict:
            raise self._other_meaning()
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        self._mirror()

    def _mirror(self) -> None:
        if not self.has_prior.is_meta:
            self._has_prior, self._mirrored = bool(self.has_prior), self.has_prior
