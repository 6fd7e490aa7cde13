"""The forms that users' loaders, batches and backbones take."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from rs_lightning.errors import InputError

_LABEL_KEYS = ("labels", "label", "target", "targets", "y")
ONE_LOADER = (
    "Training takes one loader, not a dict or list of them. Join their data with torch.utils.data.ConcatDataset."
)


def inputs_and_labels(batch: Any) -> tuple[Any, Tensor | None]:
    """A batch is the inputs alone, `(inputs, ..., labels)`, or a dict with the labels under a usual key."""
    if isinstance(batch, Mapping):
        key = next((key for key in _LABEL_KEYS if key in batch), None)
        return {k: v for k, v in batch.items() if k != key}, None if key is None else batch[key]
    if not isinstance(batch, Sequence):
        return batch, None
    if len(batch) == 1:
        return batch[0], None
    return batch[0] if len(batch) == 2 else tuple(batch[:-1]), batch[-1]


def labelled(batch: Any) -> tuple[Any, Tensor]:
    inputs, labels = inputs_and_labels(batch)
    if not isinstance(labels, Tensor):
        parts = batch.values() if isinstance(batch, Mapping) else batch if isinstance(batch, Sequence) else [batch]
        if all(isinstance(part, Mapping | list | tuple) for part in parts):
            raise InputError(f"Got a {type(batch).__name__} of batches, as several loaders give. {ONE_LOADER}")
        raise InputError(
            f"A batch must be (inputs, labels), or a dict with one of the keys {', '.join(_LABEL_KEYS)}, and its "
            f"labels must be a tensor. Got {type(batch).__name__} with labels of type {type(labels).__name__}."
        )
    return inputs, labels if labels.is_floating_point() else labels.long()


def backbone_logits(backbone: nn.Module, inputs: Any) -> Tensor:
    """A dict becomes keyword arguments, unless its one key is not the backbone's. A tuple becomes positional ones."""
    if isinstance(inputs, Mapping):
        code = getattr(backbone.forward, "__code__", None)
        by_name = len(inputs) > 1 or (code is not None and next(iter(inputs)) in code.co_varnames)
        output = backbone(**inputs) if by_name else backbone(*inputs.values())
    else:
        output = backbone(*inputs) if isinstance(inputs, tuple | list) else backbone(inputs)
    logits = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", output)
    if not isinstance(logits, Tensor):
        raise InputError(f"The backbone must return logits, or an object with .logits. Got {type(output).__name__}.")
    return logits


def each_loader(loaders: Any) -> list[Any]:
    if isinstance(loaders, Mapping):
        return list(loaders.values())
    return list(loaders) if isinstance(loaders, list | tuple) else getattr(loaders, "flattened", [loaders])
