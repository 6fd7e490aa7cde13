"""What all heads share."""

from collections.abc import Callable
from copy import copy
from numbers import Integral
from typing import Any, Self

import torch
from torch import Tensor, nn

from rs_lightning.errors import InputError
from rs_lightning.heads.unmade import Unmade
from rs_lightning.numerics.mix import Mix, add_per_class, as_shares, floored_log


def names_groups(module: nn.Module) -> bool:
    """Whether its `forward` has an argument `groups`. This runs on every step, where `inspect` would be slow."""
    code = getattr(getattr(module, "_orig_mod", module).forward, "__code__", None)  # a compiled module wraps its own
    return code is not None and "groups" in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


class Head(nn.Module):
    """Turns a backbone's logits into logits that assume the class mix `prior`.

    A subclass defines `forward`, and may override `training_mix`, `class_losses` and `resamples`. If it defines
    `set_progress(fraction)`, `Classifier` calls that before each step. `rs-train` gives it the shared settings that its
    signature names. All state is floating point, so that weight averaging leaves it meaningful, and is at least
    float32.

    >>> class HalfAdjusted(Head):
    ...     def forward(self, logits, *, mask=None, target=None):
    ...         return logits + self.prior.log() / (2 if self.training else 1)
    >>> HalfAdjusted(2, prior=[9, 1])(torch.zeros(1, 2)).softmax(1)
    tensor([[0.7500, 0.2500]])
    """

    _version = 1

    resamples = False  # whether it is to be trained on batches that draw each class equally often

    num_classes: int
    prior: Tensor
    seen: Tensor  # 1 for a class that may have training examples, 0 for one known to have none

    def __init__(self, num_classes: int, prior: Mix | None = None) -> None:
        super().__init__()
        if not isinstance(num_classes, Integral) or num_classes < 1:
            raise InputError(f"num_classes must be a positive whole number, got {num_classes!r}.")
        self.num_classes = int(num_classes)
        self._given_prior: bool = prior is not None
        self._initial: dict[str, Tensor] = {}
        shares = as_shares([1.0] * num_classes if prior is None else prior, self.num_classes)
        self._add_state("prior", shares)
        self._add_state("seen", (shares > 0).double())

    @property
    def batch_prior(self) -> Tensor:
        """The mix used on the latest training batch."""
        return self.prior

    @property
    def training_mix(self) -> Tensor:
        """The mix that the `trained` prior stands for. A head that reweights or resamples keeps it apart."""
        return self.prior

    @property
    def knows_counts(self) -> bool:
        """Whether it takes `training_mix` for the labels' true shares, and not for a first guess."""
        return self._given_prior

    @property
    def takes_groups(self) -> bool:
        return names_groups(self)

    def forward(self, logits: Tensor, *, mask: Tensor | None = None, target: Tensor | None = None) -> Tensor:
        """Logits for the loss; in eval mode, under `prior`. `mask` is True for the samples that count."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(logits, *, mask=None, target=None).")

    def class_losses(self, log_probabilities: Tensor) -> Tensor:
        """Each sample's loss for each possible label, from which hard, soft and smoothed labels take theirs."""
        return -log_probabilities

    def in_groups(self, logits: Tensor, groups: Tensor | None, mask: Tensor | None = None) -> Tensor:
        """The backbone's logits with what each row's group adds to them, ready for `for_prior`. For eval mode."""
        if groups is None or not self.takes_groups:
            return logits
        return logits + (self(logits, mask=mask, groups=groups) - self(logits, mask=mask)).nan_to_num()

    def for_prior(self, logits: Tensor, prior: Mix | str) -> Tensor:
        """The backbone's logits under another class mix: "uniform", counts or shares.

        A class without training examples gets no share, since its logit was never trained.
        """
        self._check(logits)
        if isinstance(prior, str):
            if prior != "uniform":
                raise InputError(f'prior must be "uniform", counts or shares (such as head.prior), got {prior!r}.')
            shares = self.seen
        elif prior is self.training_mix:  # checking it would wait for the device
            shares = prior * self.seen
        else:
            shares = as_shares(prior, self.num_classes).to(self.seen.dtype).to(self.seen.device) * self.seen
            if not shares.any():
                raise InputError("prior gives a share only to classes without training examples. Include another.")
        return self._under(logits, (shares / shares.sum()).log())

    def under_prior(self, logits: Tensor, prior: Mix | str) -> Tensor:
        """As `for_prior`, and also for "trained". The head must be in eval mode."""
        if not (isinstance(prior, str) and prior == "trained"):
            return self.for_prior(logits, prior)
        return self(logits) if self._assumes_training_mix() else self.for_prior(logits, self.training_mix)

    @torch.no_grad()
    def bias_for(self, prior: Mix | str) -> Tensor:
        """(K,): add it to the last layer's bias, and the backbone alone gives logits under `prior`.

        `prior` is "trained", "uniform", counts or shares. A class with no share gets -inf. The head's mode is ignored.

        >>> from rs_lightning import EmpiricalHead
        >>> EmpiricalHead(2, prior=[9, 1]).bias_for("trained").exp()
        tensor([0.9000, 0.1000])
        """
        modes = {module: module.training for module in self.modules()}
        try:
            return self.eval().under_prior(self.prior.new_zeros(1, len(self.prior)), prior)[0]
        finally:
            for module, training in modes.items():
                module.training = training

    def reset_parameters(self) -> None:
        """Return to the state at construction."""
        for name, value in self._initial.items():
            self.get_buffer(name).copy_(value)

    def extra_repr(self) -> str:
        return f"num_classes={self.num_classes}"

    def _assumes_training_mix(self) -> bool:
        return self.training_mix is self.prior

    def _under(self, logits: Tensor, log_shares: Tensor) -> Tensor:
        """A user's subclass is known by its eval-mode logits. They assume `prior`, times any weights in its loss."""
        view: Any = copy(self)  # to be in eval mode, and safe for a `forward` that calls `for_prior`
        view.training, view._under = False, add_per_class
        assumed = self.prior
        if self._assumes_training_mix():
            assumed = assumed * self.class_losses(torch.zeros_like(assumed)[None].log_softmax(1))[0].detach()
        return add_per_class(view.forward(logits), log_shares - floored_log(assumed / assumed.sum()))

    def _add_state(self, name: str, value: Tensor) -> None:
        self._initial[name] = value
        dtype = torch.promote_types(torch.get_default_dtype(), torch.float32)
        self._fill(name, torch.empty(value.shape, dtype=dtype), value)

    def _fill(self, name: str, place: Tensor, value: Tensor) -> None:
        """Make `place` the buffer, holding `value`, or the initial value if that one is on the meta device."""
        place = place.float() if place.element_size() < 4 else place  # small updates would vanish in half precision
        # A buffer that a subclass has registered itself has no known start, and NaN at least shows.
        initial = self._initial.get(name, torch.full(place.shape, torch.nan, device="cpu"))
        value = initial if value.is_meta else value
        if place.is_meta:
            self._buffers[name] = Unmade.of(initial, place.dtype)
        else:
            self._buffers[name] = place if place is value else place.copy_(value.to(place.dtype))

    def _check(self, logits: Tensor, mask: Tensor | None = None) -> None:
        if not isinstance(logits, Tensor) or not logits.is_floating_point():
            kind = logits.dtype if isinstance(logits, Tensor) else type(logits).__name__
            raise InputError(f"The head takes the backbone's logits as a floating-point tensor, got {kind}.")
        if logits.ndim == 0 or logits.shape[min(1, logits.ndim - 1)] != self.num_classes:
            raise InputError(
                f"The head has {self.num_classes} classes, but got logits of shape {tuple(logits.shape)}. "
                f"Classes go on dim 1, as for cross_entropy: make the backbone give (N, {self.num_classes}, ...)."
            )
        if self.prior.is_meta and not logits.is_meta:
            raise InputError("The head is still on the meta device. Call head.to_empty(device=...), or load its state.")
        if mask is not None:
            shape = logits.shape[:1] + logits.shape[2:] if logits.ndim > 1 else ()
            if mask.dtype != torch.bool or mask.shape != shape:
                raise InputError(
                    f"mask must be boolean and shaped like the labels, {tuple(shape)}, with True for counted samples. "
                    f"Got {mask.dtype} of shape {tuple(mask.shape)}."
                )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        before = {name: old for name, old in self.named_buffers(recurse=False) if old.is_floating_point()}
        super()._apply(fn, recurse)
        for name, old in before.items():  # a cast may have rounded it, and `to_empty` leaves arbitrary memory
            self._fill(name, self.get_buffer(name), old)
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, metadata: dict, *args: Any) -> None:
        super()._load_from_state_dict(state_dict, prefix, metadata, *args)
        if metadata.get("assign_to_params_buffers"):  # the file's tensors came as they are, and those it lacks did not
            device = next((buffer.device for buffer in self.buffers() if not buffer.is_meta), "cpu")
            for name in self._initial:
                self._fill(name, torch.empty_like(buffer := self.get_buffer(name), device=device), buffer)

    def _other_meaning(self) -> InputError:
        return InputError(
            f"This checkpoint's head and {type(self).__name__} give the backbone's logits different meanings: "
            "one trains with log(prior) added and the other without. Load it with the head that made it and "
            "use head.for_prior, or load the backbone's weights alone and train on."
        )
