"""What all heads share, and the two whose class mix is fixed."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, Self

import torch
from torch import Tensor, nn

from rs_lightning.core.mix import Mix, add_per_class, as_shares, floored_log
from rs_lightning.errors import InputError


class Head(nn.Module):
    """Turns a backbone's logits into logits that assume the class mix `prior`.

    All state is floating point, so that weight averaging leaves it meaningful, and is at least float32.
    """

    _version = 1

    num_classes: int
    prior: Tensor
    seen: Tensor  # 1 for a class that may have training examples, 0 for one known to have none

    def __init__(self, num_classes: int, prior: Mix | None) -> None:
        super().__init__()
        if not isinstance(num_classes, Integral) or num_classes < 1:
            raise InputError(f"num_classes must be a positive whole number, got {num_classes!r}.")
        self.num_classes = int(num_classes)
        self._initial: dict[str, Tensor] = {}
        shares = as_shares([1.0] * num_classes if prior is None else prior, num_classes)
        self._add_state("prior", shares)
        self._add_state("seen", (shares > 0).double())

    @property
    def batch_prior(self) -> Tensor:
        """The mix used on the latest training batch."""
        return self.prior

    def for_prior(self, logits: Tensor, prior: Mix | str) -> Tensor:
        """The backbone's logits under another class mix: "uniform", counts or shares.

        A class without training examples gets no share, since its logit was never trained.
        """
        self._check(logits)
        if isinstance(prior, str):
            if prior != "uniform":
                raise InputError(f'prior must be "uniform", counts or shares (such as head.prior), got {prior!r}.')
            shares = self.seen
        else:
            shares = as_shares(prior, self.num_classes).to(self.seen) * self.seen
            if not shares.any():
                raise InputError("prior gives a share only to classes without training examples. Include another.")
        return add_per_class(logits, (shares / shares.sum()).log() - self._learned_log_mix())

    def reset_parameters(self) -> None:
        """Return to the state at construction."""
        for name, value in self._initial.items():
            self.get_buffer(name).copy_(value)

    def extra_repr(self) -> str:
        return f"num_classes={self.num_classes}"

    def _learned_log_mix(self) -> Tensor | float:
        """The log of the mix that training builds into the backbone's logits."""
        return 0.0

    def _add_state(self, name: str, value: Tensor) -> None:
        self._initial[name] = value
        dtype = torch.promote_types(torch.get_default_dtype(), torch.float32)
        self._buffers[name] = torch.empty(value.shape, dtype=dtype).copy_(value)

    def _check(self, logits: Tensor, mask: Tensor | None = None) -> None:
        if not isinstance(logits, Tensor) or not logits.is_floating_point():
            kind = logits.dtype if isinstance(logits, Tensor) else type(logits).__name__
            raise InputError(f"The head takes the backbone's logits as a floating-point tensor, got {kind}.")
        if logits.ndim == 0 or logits.shape[min(1, logits.ndim - 1)] != self.num_classes:
            raise InputError(
                f"The head has {self.num_classes} classes, but got logits of shape {tuple(logits.shape)}. "
                f"Classes go on dim 1, as for cross_entropy: make the backbone give (N, {self.num_classes}, ...)."
            )
        if mask is not None:
            shape = logits.shape[:1] + logits.shape[2:] if logits.ndim > 1 else ()
            if mask.dtype != torch.bool or mask.shape != shape:
                raise InputError(
                    f"mask must be boolean and shaped like the labels, {tuple(shape)}, with True for counted samples. "
                    f"Got {mask.dtype} of shape {tuple(mask.shape)}."
                )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        before = dict(self.named_buffers(recurse=False))
        super()._apply(fn, recurse)
        for name, old in before.items():
            new = self.get_buffer(name)
            if new.element_size() < 4:  # small updates would vanish in half precision
                new = self._buffers[name] = old.to(new.device, torch.float32)
            if old.is_meta and not new.is_meta:  # `to_empty` leaves arbitrary memory
                new.copy_(self._initial[name])
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        if f"{prefix}prior" in state_dict:
            # Within one family the backbone's logits mean the same, so only the extra state differs.
            if (f"{prefix}has_prior" in state_dict) != ("has_prior" in self._initial):
                raise InputError(
                    f"This checkpoint's head and {type(self).__name__} give the backbone's logits different meanings: "
                    "one trains with log(prior) added and the other without. Load it with the head that made it and "
                    "use head.for_prior, or load the backbone's weights alone and train on."
                )
            saved_by_responsible = f"{prefix}memory_state" in state_dict
            for name in ("latest_prior", "memory_state"):
                if name not in self._initial:
                    state_dict.pop(prefix + name, None)
                elif not saved_by_responsible:
                    state_dict[prefix + name] = self.get_buffer(name)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class SoftmaxHead(Head):
    """Leaves the logits as they are. Given the training labels' counts, `for_prior` adjusts them post hoc.

    >>> head = SoftmaxHead(2, prior=[90, 10])
    >>> head.for_prior(torch.tensor([[1.0, 0.0]]), "uniform").argmax(1)
    tensor([1])
    """

    has_prior: Tensor

    def __init__(self, num_classes: int, *, prior: Mix | None = None) -> None:
        super().__init__(num_classes, prior)
        self._add_state("has_prior", torch.tensor(float(prior is not None), device="cpu"))
        # Mirrors the buffer, so that `for_prior` reads no tensor's value and can be compiled or exported.
        self._has_prior = prior is not None

    def forward(self, logits: Tensor, *, mask: Tensor | None = None, target: Tensor | None = None) -> Tensor:
        self._check(logits, mask)
        return logits

    def _learned_log_mix(self) -> Tensor:
        if not self._has_prior:
            raise InputError(
                "SoftmaxHead cannot change the prior without knowing the training mix. "
                "Build it as SoftmaxHead(num_classes, prior=training_label_counts)."
            )
        return floored_log(self.prior)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        if not self.has_prior.is_meta:
            self._has_prior = bool(self.has_prior)


class EmpiricalHead(Head):
    """Adds the log of the training labels' shares. Also known as Balanced Softmax, or the logit-adjusted loss.

    >>> EmpiricalHead(2, prior=[90, 10])(torch.zeros(1, 2)).softmax(1)
    tensor([[0.9000, 0.1000]])
    """

    def __init__(self, num_classes: int, *, prior: Mix) -> None:
        if prior is None:
            raise InputError(
                f"{type(self).__name__} needs the training labels' counts. Without any, use ResponsibleHead."
            )
        super().__init__(num_classes, prior)

    def forward(self, logits: Tensor, *, mask: Tensor | None = None, target: Tensor | None = None) -> Tensor:
        self._check(logits, mask)
        return add_per_class(logits, floored_log(self.prior))


def trained_mix(head: Any) -> Tensor:
    """The mix that the `trained` prior stands for. Baselines that reweight or resample keep it apart from `prior`."""
    return getattr(head, "training_mix", head.prior)


def under_prior(head: Any, logits: Tensor, prior: Mix | str) -> Tensor:
    """A backbone's logits under "trained", "uniform" or a given mix. The head must be in eval mode."""
    if not (isinstance(prior, str) and prior == "trained"):
        return head.for_prior(logits, prior)
    return head.for_prior(logits, head.training_mix) if hasattr(head, "training_mix") else head(logits)
