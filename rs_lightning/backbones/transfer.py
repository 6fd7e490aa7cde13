"""A trained network with a new last layer."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from rs_lightning.backbones.cosine import Cosine
from rs_lightning.backbones.linear import Linear
from rs_lightning.errors import InputError
from rs_lightning.numerics.ranks import world_size


class Transfer(nn.Module):
    """`body` gives `width` features, which are standardised and go to `last`.

    That is a logistic regression with the penalty `l2`, or a `Cosine` layer if `l2` is None.
    A frozen body stays in eval mode and gets no gradients. `architecture` is what rebuilds the body with no download.
    """

    centre: Tensor
    spread: Tensor
    architecture: dict[str, Any]

    def __init__(self, body: nn.Module, width: int, num_classes: int, *, frozen: bool, l2: float | None) -> None:
        super().__init__()
        if not isinstance(frozen, bool):
            raise InputError(f"backbone.frozen must be true or false, got {frozen!r}.")
        self.body = body.requires_grad_(not frozen)
        self.width, self.frozen = width, frozen
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(()))
        self.new_last_layer(num_classes, l2)
        self.train()

    def new_last_layer(self, num_classes: int, l2: float | None) -> None:
        self.num_classes, self.l2 = num_classes, l2
        self.last = Cosine([self.width], num_classes) if l2 is None else Linear([self.width], num_classes, l2=l2)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.body.train(mode and not self.frozen)
        return self

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.body(inputs)
        if self.body.training and world_size() > 1:
            features = _Reaching.apply(features, *self.body.parameters())
        return self.last(self.standardize(features))

    def penalty(self) -> Tensor | float:
        return self.last.penalty() if isinstance(self.last, Linear) else 0.0

    @torch.no_grad()
    def start_last_layer(self, features: Tensor, labels: Tensor, log_mix: Tensor) -> None:
        """Start a cosine layer at the class means, and with the bias `log_mix`, which it would otherwise have to learn.

        A cosine is bounded and a bias moves slowly, so a softmax head could not learn a steep class mix by itself.
        """
        if isinstance(self.last, Cosine):
            self.last.start_from_means(features, labels)
            self.last.bias.copy_(log_mix)

    def last_config(self) -> dict[str, Any]:
        """What rebuilds `last` alone, which is all that a frozen backbone's checkpoints hold."""
        sizes = {"input_shape": [self.width], "num_classes": self.num_classes}
        if isinstance(self.last, Cosine):
            return {"_target_": "rs_lightning.backbones.Cosine", **sizes}
        return {"_target_": "rs_lightning.backbones.Linear", **sizes, "l2": self.l2}

    def standardize(self, features: Tensor) -> Tensor:
        return (features - self.centre) / self.spread

    def fit_standardization(self, features: Tensor) -> None:
        """One scale for all features: it lets one recipe serve any body, and keeps the body's geometry."""
        self.centre.copy_(features.mean(0))
        self.spread.fill_(float(features.var(0, correction=0).mean().sqrt()) or 1.0)


class _Reaching(torch.autograd.Function):
    """Lets the backward pass reach weights that the features do not depend on, such as a mask token or a skipped layer.

    It gives them no gradient, but DDP stops with an error unless every weight is reached.
    """

    @staticmethod
    def forward(ctx: Any, features: Tensor, *weights: Tensor) -> Tensor:
        ctx.count = len(weights)
        return features.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient, *[None] * ctx.count


class Retrained(Transfer):
    """`network`, a backbone that is already trained, with its last linear layer replaced."""

    def __init__(self, network: nn.Module, num_classes: int, *, frozen: bool = True, l2: float | None = 3e-3) -> None:
        super().__init__(network, remove_last_layer(network), num_classes, frozen=frozen, l2=l2)


def remove_last_layer(network: nn.Module) -> int:
    """Make the network give what its last linear or cosine layer took, and return how many features that is."""
    layers = [(name, part) for name, part in network.named_modules() if name and isinstance(part, nn.Linear | Cosine)]
    if not layers:
        raise InputError(f"{type(network).__name__} has no last nn.Linear layer to replace. Choose another backbone.")
    name, layer = layers[-1]
    network.set_submodule(name, nn.Identity())
    return layer.weight.shape[1]
