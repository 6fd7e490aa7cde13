"""The classes of a user's own model, which may give one for each pixel or token."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rs_lightning.prediction.deciding import policy_for
from rs_lightning.prediction.streaming import Stream


def decides_by_batch(stream: Stream, x: Any) -> bool:
    """Whether these are such a model's inputs, and each can be decided without seeing the others."""
    model, request = stream.inference.model, stream.request
    together = model.uses_groups or request.estimating or request.goal.kind or request.by is not None
    return not (model.encoder.kind or model.encoder.is_path(x) or together)


def batch_by_batch(stream: Stream, x: Any) -> Tensor:
    """Class indices in the narrowest type. Only one batch's logits are held at a time."""
    inference, policy = stream.inference, policy_for(stream, [])
    narrow = torch.uint8 if len(inference.model.classes) <= 256 else torch.int32

    def decide(batch: Any) -> Tensor:
        return policy(inference.logits(batch))[1].to(narrow)

    return inference.model.encoder.apply(decide, x, inference.batch_size, lambda batch: batch)


def as_classes(predicted: Tensor, classes: list[str]) -> np.ndarray:
    """Names for one class to an input. For several, indices: a name would take eight bytes a pixel."""
    indices = predicted.numpy().astype(np.min_scalar_type(len(classes) - 1), copy=False)
    return indices if indices.ndim > 1 else np.array(classes, dtype=object)[indices]
