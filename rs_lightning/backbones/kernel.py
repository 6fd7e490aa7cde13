"""Kernel logistic regression on landmark points (the Nyström method)."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rs_lightning.backbones.linear import Linear
from rs_lightning.backbones.starting import TrainingRows
from rs_lightning.errors import InputError

# Directions with less of the largest eigenvalue than this hold only float32's rounding.
_SMALLEST_EIGENVALUE = 1e-7
_VARIANCE_SAMPLE = 5000


class Kernel(nn.Module):
    """Logistic regression in the space of the kernel `exp(−gamma ‖x − z‖²)`, spanned by `landmarks` training points.

    It is exact when every training point is a landmark. `gamma` defaults to 1 / (features × their variance), as in
    scikit-learn's SVC. `rs-train` chooses the landmarks; in a loop of your own, call `set_landmarks` first.

    >>> inputs = torch.randn(50, 2)
    >>> backbone = Kernel([2], 3, landmarks=20)
    >>> backbone.set_landmarks(inputs[:20])
    >>> backbone(inputs).shape
    torch.Size([50, 3])
    """

    points: Tensor
    basis: Tensor
    width: Tensor

    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        *,
        landmarks: int = 500,
        gamma: float | None = None,
        l2: float = 1e-5,
    ) -> None:
        super().__init__()
        if not isinstance(landmarks, int) or not 1 <= landmarks <= 20_000:
            raise InputError(f"backbone.landmarks must be a whole number from 1 to 20,000, got {landmarks!r}.")
        if gamma is not None and not (isinstance(gamma, int | float) and 0 < gamma < math.inf):
            raise InputError(f"backbone.gamma must be a positive number or null, got {gamma!r}.")
        self.landmarks, self.gamma = landmarks, gamma
        self.register_buffer("points", torch.zeros(landmarks, math.prod(input_shape)))
        # NaN until the landmarks are set, so that forgetting them cannot pass for a poor fit.
        self.register_buffer("basis", torch.full((landmarks, landmarks), math.nan))
        self.register_buffer("width", torch.ones(()))
        # The features are stretched to a mean square near 1, so that ordinary learning rates suit them. The penalty
        # is stretched to match, which leaves the optimum where it was.
        self.last = Linear([landmarks], num_classes, l2=l2)
        self.last.l2 *= landmarks

    def start_from_rows(self, rows: TrainingRows | None) -> None:
        """The classes take turns, since a plain random draw would leave the rare ones without a landmark."""
        if rows is None:
            raise InputError("backbone=kernel draws landmarks from one of the built-in sources. Try data=arrays.")
        shuffled = np.random.default_rng(rows.seed).permutation(len(rows.labels))
        labels = rows.labels.numpy()[shuffled]
        by_class = labels.argsort(kind="stable")
        turn = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
        chosen = shuffled[by_class[turn.argsort(kind="stable")[: self.landmarks]]]
        points, typical = (rows.inputs(torch.from_numpy(each)) for each in (chosen, shuffled[:_VARIANCE_SAMPLE]))
        self.set_landmarks(points, variance=float(typical.var(correction=0)))

    @torch.no_grad()
    def set_landmarks(self, points: Tensor, *, variance: float | None = None) -> None:
        """Take up to `landmarks` inputs. `variance` is the training inputs', if these points are not typical."""
        points = points.flatten(1).double()
        count = len(points)
        if not 1 <= count <= self.landmarks:
            raise InputError(f"Expected 1 to {self.landmarks} landmarks, got {count}.")
        variance = float(points.var(correction=0)) if variance is None else variance
        gamma = self.gamma or 1 / (points.shape[1] * (variance or 1.0))
        values, vectors = torch.linalg.eigh((-gamma * torch.cdist(points, points).square()).exp())
        kept = values > _SMALLEST_EIGENVALUE * values[-1]
        self.width.fill_(gamma)
        self.points.zero_()[:count] = points
        # Eigenvectors make the features uncorrelated, which suits Adam's scaling of each weight.
        self.basis.zero_()[:count, :count] = vectors * torch.where(kept, (self.landmarks / values).sqrt(), 0.0)

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, enabled=False):  # half precision cannot hold these differences
            inputs = inputs.flatten(1).to(self.points.dtype)
            distances = inputs.square().sum(1, keepdim=True) - 2 * inputs @ self.points.T + self.points.square().sum(1)
            # The bound keeps subnormal numbers, which are slow on a CPU, out of the product.
            features = (-self.width * distances).clamp(-50, 0).exp() @ self.basis
        return self.last(features)

    def penalty(self) -> Tensor:
        return self.last.penalty()
