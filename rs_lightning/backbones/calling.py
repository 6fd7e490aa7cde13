"""Calling any backbone, whatever form its inputs and outputs take."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from rs_lightning.errors import InputError


def backbone_logits(backbone: nn.Module, inputs: Any) -> Tensor:
    """A dict becomes keyword arguments, unless its one key is not the backbone's. A tuple becomes positional ones."""
    if isinstance(inputs, Mapping):
        code = getattr(backbone.forward, "__code__", None)
        by_name = len(inputs) > 1 or (code is not None and next(iter(inputs)) in code.co_varnames)
        output = backbone(**inputs) if by_name else backbone(*inputs.values())
    else:
        output = backbone(*inputs) if isinstance(inputs, tuple | list) else backbone(inputs)
    if isinstance(output, Mapping):
        logits = output.get("logits", output.get("out"))  # torchvision's segmenters give the second
    else:
        logits = getattr(output, "logits", output)
    if not isinstance(logits, Tensor):
        raise InputError(f"The backbone must return logits, or an object with .logits. Got {type(output).__name__}.")
    return _like_labels(logits, type(output).__name__, inputs)


def _like_labels(logits: Tensor, kind: str, inputs: Any) -> Tensor:
    """transformers' taggers put the classes last, and its segmenters give fewer pixels than they take.

    The output's type says so, where its shape could not: a text may have as many tokens as there are classes.
    """
    if kind.endswith("TokenClassifierOutput"):
        return logits.movedim(-1, 1)
    if kind != "SemanticSegmenterOutput":
        return logits
    parts = inputs.values() if isinstance(inputs, Mapping) else inputs if isinstance(inputs, tuple | list) else [inputs]
    images = next(part for part in parts if part.ndim == 4)
    return nn.functional.interpolate(logits, images.shape[2:], mode="bilinear")


def refuse_probabilities(logits: Tensor) -> None:
    """A head's log prior would outweigh them, so no rare class could be predicted. This waits for the device."""
    if logits.ndim < 2 or logits.numel() == logits.shape[1] or not logits.requires_grad:
        return
    if logits.min() >= 0 and (logits.sum(1) - 1).abs().max() < 0.01:
        raise InputError("The backbone gives probabilities, and a head needs logits. Remove its last softmax.")
