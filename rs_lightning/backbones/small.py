"""Small general-purpose networks, quick to train on a CPU."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rs_lightning.errors import InputError

_LARGEST_FINAL_SIDE = 8


def image_shape(input_shape: Sequence[int], backbone: str) -> tuple[int, int, int]:
    if len(input_shape) != 3:
        raise InputError(
            f"backbone={backbone} takes images, but an input has shape {tuple(input_shape)}. Try backbone=mlp."
        )
    channels, height, width = input_shape
    return channels, height, width


class MLP(nn.Sequential):
    """ReLU layers of the `hidden` widths on the flattened input."""

    def __init__(
        self, input_shape: Sequence[int], num_classes: int, *, hidden: Sequence[int] = (128, 128), dropout: float = 0.0
    ) -> None:
        if not isinstance(hidden, Sequence) or not all(isinstance(width, int) and width > 0 for width in hidden):
            raise InputError(f"backbone.hidden must be a list of layer widths such as [128,128], got {hidden!r}.")
        layers: list[nn.Module] = [nn.Flatten()]
        width = math.prod(input_shape)
        for following in hidden:
            layers += [nn.Linear(width, following), nn.ReLU(), nn.Dropout(dropout)]
            width = following
        super().__init__(*layers, nn.Linear(width, num_classes))


class CNN(nn.Sequential):
    """Convolution blocks that halve the image until it is small, then one hidden layer."""

    def __init__(self, input_shape: Sequence[int], num_classes: int, *, width: int = 16, dropout: float = 0.25) -> None:
        channels, rows, columns = image_shape(input_shape, "cnn")
        layers: list[nn.Module] = []
        following = width
        while not layers or max(rows, columns) > _LARGEST_FINAL_SIDE:
            layers += [
                nn.Conv2d(channels, following, 3, padding=1, bias=False),
                nn.MaxPool2d(2, ceil_mode=True),  # first, so that the next two layers see a quarter of the values
                nn.BatchNorm2d(following),
                nn.ReLU(),
            ]
            channels, following = following, min(2 * following, 8 * width)
            rows, columns = math.ceil(rows / 2), math.ceil(columns / 2)
        layers += [nn.Flatten(), nn.Linear(channels * rows * columns, 128), nn.ReLU(), nn.Dropout(dropout)]
        super().__init__(*layers, nn.Linear(128, num_classes))

    def forward(self, images: Tensor) -> Tensor:
        # Pooling is several times quicker channels last. `to` restrides a single channel, and `contiguous` does not.
        return super().forward(images.to(memory_format=torch.channels_last))
