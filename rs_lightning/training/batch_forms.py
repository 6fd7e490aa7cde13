"""The forms that users' loaders and batches take."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn
from torch.utils.data import DistributedSampler, IterableDataset, RandomSampler, SequentialSampler, SubsetRandomSampler

from rs_lightning.data.group_batches import Grouped
from rs_lightning.errors import InputError
from rs_lightning.heads.base import names_groups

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


def without_groups(inputs: Any, backbone: nn.Module) -> tuple[list[Any], Tensor | None]:
    """The inputs in the pieces that the backbone is to take, and the rows' groups if the batch has any."""
    if isinstance(inputs, Grouped):
        return list(zip(*(part.split(inputs.size) for part in inputs.inputs), strict=True)), inputs.groups
    if not (isinstance(inputs, Mapping) and "groups" in inputs):
        return [inputs], None
    return [{k: v for k, v in inputs.items() if k != "groups" or names_groups(backbone)}], inputs["groups"]


def each_loader(loaders: Any) -> list[Any]:
    if isinstance(loaders, Mapping):
        return list(loaders.values())
    return list(loaders) if isinstance(loaders, list | tuple) else getattr(loaders, "flattened", [loaders])


def resamples(loader: Any) -> bool:
    """Whether it has a sampler that may draw some examples more often than others."""
    batches = getattr(loader, "batch_sampler", None)
    if batches is None or isinstance(loader.dataset, IterableDataset):
        return False
    even = (SequentialSampler, RandomSampler, SubsetRandomSampler, DistributedSampler)
    return type(getattr(batches, "sampler", None)) not in even
