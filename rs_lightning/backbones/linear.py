"""Multinomial logistic regression."""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from rs_lightning.errors import InputError


class Linear(nn.Module):
    """One linear layer on the flattened input, with the penalty `l2 / 2 × ‖weight‖²` on the mean loss.

    On N training examples this is scikit-learn's `LogisticRegression(C=1 / (l2 * N))`, or twice that C for two
    classes, where scikit-learn keeps one weight vector.
    """

    def __init__(self, input_shape: Sequence[int], num_classes: int, *, l2: float = 1e-4) -> None:
        super().__init__()
        if not isinstance(l2, int | float) or not 0 <= l2 < math.inf:
            raise InputError(f"backbone.l2 must be a number of 0 or more, got {l2!r}.")
        self.l2 = l2
        self.layer = nn.Linear(math.prod(input_shape), num_classes)
        # The loss is convex, so a random start would only be noise to unlearn.
        nn.init.zeros_(self.layer.weight)
        nn.init.zeros_(self.layer.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layer(inputs.flatten(1))

    def penalty(self) -> Tensor:
        return self.l2 / 2 * self.layer.weight.square().sum()
