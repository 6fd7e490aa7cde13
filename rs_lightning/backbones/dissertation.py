"""The two networks of Coatney (2020), with MATLAB's initialisation: Glorot-uniform weights and zero biases."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rs_lightning.backbones.small import image_shape
from rs_lightning.errors import InputError


def _activation(name: str) -> nn.Module:
    if name not in ("tanh", "relu"):
        raise InputError(f"backbone.activation must be tanh or relu, got {name!r}.")
    return nn.Tanh() if name == "tanh" else nn.ReLU()


def _initialise(layer: nn.Module) -> None:
    if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
        nn.init.xavier_uniform_(layer.weight)
        nn.init.zeros_(layer.bias)


class DissertationMLP(nn.Sequential):
    """One hidden layer of 20 units, for the Gaussian mixture."""

    def __init__(self, input_shape: Sequence[int], num_classes: int, *, activation: str = "tanh") -> None:
        super().__init__(
            nn.Flatten(), nn.Linear(math.prod(input_shape), 20), _activation(activation), nn.Linear(20, num_classes)
        )
        self.apply(_initialise)


class DissertationCNN(nn.Sequential):
    """Eleven 5×5 filters, then max-pooling of 2 with stride 3, for MNIST."""

    def __init__(self, input_shape: Sequence[int], num_classes: int, *, activation: str = "tanh") -> None:
        channels, *sides = image_shape(input_shape, "dissertation_cnn")
        pooled = math.prod((side - 6) // 3 + 1 for side in sides)
        super().__init__(
            nn.Conv2d(channels, 11, 5),
            nn.MaxPool2d(2, stride=3),  # commutes with the activation, which then sees a ninth of the values
            _activation(activation),
            nn.Flatten(),
            nn.Linear(11 * pooled, num_classes),
        )
        self.apply(_initialise)

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(images.to(memory_format=torch.channels_last))  # pooling is several times quicker so
