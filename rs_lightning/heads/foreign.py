"""Any module with `prior`, `forward` and `for_prior`, seen as a `Head`."""

from typing import Any

from torch import Tensor, nn

from rs_lightning.errors import InputError
from rs_lightning.heads.base import Head, names_groups
from rs_lightning.numerics.mix import Mix


def is_head(module: object) -> bool:
    return hasattr(module, "prior") and hasattr(module, "for_prior")


def is_built_in(head: Head) -> bool:
    return type(head).__module__.startswith("rs_lightning.heads.") and not isinstance(head, _Foreign)


def as_head(module: nn.Module) -> Head:
    """The module keeps its state, and is what gets saved. A compiled or sharded head of ours comes this way too."""
    if isinstance(module, Head):
        return module
    if not is_head(module):
        raise InputError(f"A head needs `prior` and `for_prior`, which {type(module).__name__} lacks.")
    return _Foreign(module)


class _Foreign(Head):
    def __init__(self, module: Any) -> None:
        nn.Module.__init__(self)
        self.module = module
        self.resamples = getattr(module, "resamples", False)

    @property
    def prior(self) -> Tensor:  # type: ignore[override]
        return self.module.prior

    @property
    def batch_prior(self) -> Tensor:
        return getattr(self.module, "batch_prior", self.prior)

    @property
    def training_mix(self) -> Tensor:
        return getattr(self.module, "training_mix", self.prior)

    @property
    def knows_counts(self) -> bool:
        return getattr(self.module, "knows_counts", False)

    @property
    def takes_groups(self) -> bool:
        return names_groups(self.module)

    def forward(self, logits: Tensor, **options: Any) -> Tensor:  # type: ignore[override]
        return self.module(logits, **options)

    def class_losses(self, log_probabilities: Tensor) -> Tensor:
        return getattr(self.module, "class_losses", super().class_losses)(log_probabilities)

    def for_prior(self, logits: Tensor, prior: Mix | str) -> Tensor:
        return self.module.for_prior(logits, prior)

    def _assumes_training_mix(self) -> bool:
        return not hasattr(self.module, "training_mix") or super()._assumes_training_mix()
