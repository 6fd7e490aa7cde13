"""A last layer that compares directions, so that a common class cannot win by having longer weights."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

_SCALE = 24.0  # saved models do not store it
# A weight's size has no effect on the logits. It sets how far a step of the optimizer turns a class's direction.
_WEIGHT_SIZE = 0.1


class Cosine(nn.Module):
    """24 times the cosine between the flattened input and each class's weights, plus a bias.

    >>> layer = Cosine([2], 2)
    >>> layer.start_from_means(torch.tensor([[3.0, 0], [1, 0], [0, 5]]), torch.tensor([0, 0, 1]))
    >>> layer(torch.tensor([[3.0, 4]])).detach()
    tensor([[14.4000, 19.2000]])
    """

    def __init__(self, input_shape: Sequence[int], num_classes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(num_classes, math.prod(input_shape)) * _WEIGHT_SIZE)
        self.bias = nn.Parameter(torch.zeros(num_classes))

    @torch.no_grad()
    def start_from_means(self, inputs: Tensor, labels: Tensor) -> None:
        """Point each class at the mean of its inputs. A class that has none keeps its direction."""
        means = normalize(torch.zeros_like(self.weight).index_add_(0, labels, inputs.flatten(1)))
        length = _WEIGHT_SIZE * math.sqrt(means.shape[1])
        self.weight.copy_(torch.where(means.any(1, keepdim=True), means * length, self.weight))

    def forward(self, inputs: Tensor) -> Tensor:
        return nn.functional.linear(normalize(inputs.flatten(1)), _SCALE * normalize(self.weight), self.bias)
