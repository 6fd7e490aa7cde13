"""The guard between a stored config, which a stranger may have written, and the module that it describes."""

import threading
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from rs_lightning.backbones.sealing import hub_offline, sealed
from rs_lightning.backbones.sizes import Budget
from rs_lightning.config.targets import TRUST_REMEDY, build, locate, parameters
from rs_lightning.errors import InputError
from rs_lightning.numerics.random_stream import StartingWeights

# A pretrained network is built whole before its other parts, such as a decoder, are dropped.
_TIMES_STORED, _SPARE_NUMBERS, _SPARE_TENSORS = 4, 2**24, 1000
_TOO_LARGE = f"This model's description gives sizes that its stored weights do not have. {TRUST_REMEDY}"
_one_borrower = threading.RLock()  # of torch's random stream


def rebuild(config: Any, state: Mapping[str, Tensor], *, trusted: bool) -> nn.Module:
    """The backbone or head of `config`, ready for its weights. `state` is every tensor that was stored with it.

    Unless it is trusted, the config can name only our classes, and cannot make them fetch or read anything, or
    allocate much more than `state` holds.
    """
    if trusted:  # a user's own code may seed torch, to draw the same as in training
        with _one_borrower, torch.random.fork_rng([]):
            module = build(config)
    else:
        with StartingWeights():  # which the stored ones replace
            module = _guarded(config, state)
    if not isinstance(module, nn.Module):
        raise InputError("This model's description does not give a torch.nn.Module. Restore it from a copy.")
    return module


def load_weights(module: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Load a plain mapping, which lacks the layers' version numbers. Some layers refuse to load without them."""
    versioned: Any = OrderedDict(state)
    versioned._metadata = getattr(module.state_dict(), "_metadata", None)
    module.load_state_dict(versioned)


def _guarded(config: Any, state: Mapping[str, Tensor]) -> Any:
    config = deepcopy(config)  # to seal its architectures in place
    numbers, calls = _stored_numbers(state), list(_calls(config))
    pretrained = [call for call in calls if "architecture" in parameters(locate(call["_target_"], trusted=False))]
    if not all(isinstance(call.get("architecture"), Mapping) for call in pretrained):
        raise InputError(f"This model's description asks to fetch another model. {TRUST_REMEDY}")
    if any(isinstance(count := call.get("num_classes"), int) and count > numbers for call in calls):
        raise InputError(_TOO_LARGE)  # a head starts from a list of that length, which the budget would not see
    budget = Budget(_TIMES_STORED * numbers + _SPARE_NUMBERS, _TIMES_STORED * len(state) + _SPARE_TENSORS, _TOO_LARGE)
    try:
        for call in pretrained:
            call["architecture"] = sealed(call["architecture"])
        with hub_offline() if pretrained else nullcontext(), budget:
            return build(config, trusted=False)
    except Exception as error:  # a value of the wrong type fails in any way
        cause = error.__cause__ or error  # a pretrained backbone's own advice is for a download
        if isinstance(cause, InputError):
            raise cause from None
        raise InputError(
            f"Cannot build this model from its description alone ({type(cause).__name__}: {str(cause)[:300]!r}). "
            f"Restore it from a copy. {TRUST_REMEDY}"
        ) from error


def _stored_numbers(state: Mapping[str, Tensor]) -> int:
    """By storage, since a checkpoint's tensors may be views that claim any shape."""
    real = [tensor for tensor in state.values() if isinstance(tensor, Tensor) and not tensor.is_meta]
    storages = [(tensor.untyped_storage(), tensor.element_size()) for tensor in real if not tensor.is_sparse]
    return sum({storage.data_ptr(): storage.nbytes() // size for storage, size in storages}.values())


def _calls(config: Any) -> Iterator[Any]:
    if isinstance(config, Mapping):
        if "_target_" in config:
            yield config
        config = list(config.values())
    if isinstance(config, list):
        for item in config:
            yield from _calls(item)
