"""The CIFAR ResNet of He et al. (2016), which the long-tail literature uses."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rs_lightning.backbones.small import image_shape


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False), nn.BatchNorm2d(outputs))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.added = outputs - inputs
        self.body = nn.Sequential(
            _convolution(inputs, outputs, 2 if self.added else 1), nn.ReLU(), _convolution(outputs, outputs)
        )

    def forward(self, x: Tensor) -> Tensor:
        # The shortcut has no weights: it subsamples, and pads the new channels with zeros.
        shortcut = nn.functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 0, self.added)) if self.added else x
        return (self.body(x) + shortcut).relu()


class ResNet32(nn.Sequential):
    """Three stages of five blocks, with 16, 32 and 64 channels."""

    def __init__(self, input_shape: Sequence[int], num_classes: int) -> None:
        widths = [16] * 5 + [32] * 5 + [64] * 5
        super().__init__(
            _convolution(image_shape(input_shape, "resnet32")[0], 16),
            nn.ReLU(),
            *(_Block(inputs, outputs) for inputs, outputs in zip([16, *widths], widths, strict=False)),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(64, num_classes),
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight)

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(images.to(memory_format=torch.channels_last))
