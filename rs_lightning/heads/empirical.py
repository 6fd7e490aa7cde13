"""Heads that keep the class mix out of the backbone's logits, by adding its log in training."""

from typing import Any

from torch import Tensor

from rs_lightning.errors import InputError
from rs_lightning.heads.base import Head
from rs_lightning.numerics.mix import Mix, add_per_class, floored_log


class AdjustingHead(Head):
    """The backbone's logits are log-likelihoods under all of these heads, so one loads the state of another."""

    def forward(self, logits: Tensor, *, mask: Tensor | None = None, target: Tensor | None = None) -> Tensor:
        self._check(logits, mask)
        return add_per_class(logits, floored_log(self.prior))

    def _under(self, logits: Tensor, log_shares: Tensor) -> Tensor:
        return add_per_class(logits, log_shares)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        saved = {key for key in state_dict if key.startswith(prefix) and "." not in key.removeprefix(prefix)}
        if f"{prefix}has_prior" in saved:
            raise self._other_meaning()
        if {f"{prefix}prior", f"{prefix}seen"} <= saved:  # the rest is one kind of head's working state
            for key in saved - self.state_dict(prefix=prefix).keys():
                del state_dict[key]
            for name in self._initial:
                state_dict.setdefault(prefix + name, self.get_buffer(name))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class EmpiricalHead(AdjustingHead):
    """Adds the log of the training labels' shares. Also known as Balanced Softmax, or the logit-adjusted loss.

    >>> import torch
    >>> EmpiricalHead(2, prior=[90, 10])(torch.zeros(1, 2)).softmax(1)
    tensor([[0.9000, 0.1000]])
    """

    def __init__(self, num_classes: int, *, prior: Mix) -> None:
        if prior is None:
            raise InputError(
                f"{type(self).__name__} needs the training labels' counts. Without any, use ResponsibleHead."
            )
        super().__init__(num_classes, prior)
