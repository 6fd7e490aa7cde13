"""Lets the head's one implementation run on tensors or on NumPy views of them.

A step is a hundred operations on short vectors. On a small CPU batch their call overhead is the whole cost, and
NumPy's is a third of torch's. The formulas use only what both libraries spell alike, and this file holds the rest.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from rs_lightning.core.ranks import world_size

Array: TypeAlias = Any  # a tensor or a NumPy array

# Beyond this many logits the overhead no longer shows, and NumPy's BLAS would start threads that fight torch's.
MOST_FOR_NUMPY = 400_000


def suits_numpy(logits: Tensor) -> bool:
    """Whether the batch is small and on the CPU, with no tracer or other rank that must see the operations."""
    return (
        not torch.compiler.is_compiling()
        and type(logits) is Tensor
        and logits.is_cpu
        and logits.numel() <= MOST_FOR_NUMPY
        and not (torch.jit.is_tracing() or is_in_torch_dispatch_mode())
        and world_size() == 1
    )


def like(reference: Array, tensor: Tensor) -> Array:
    """The tensor's memory, as the kind of array that `reference` is."""
    return tensor if isinstance(reference, Tensor) else tensor.numpy()


def tensor(values: Array) -> Tensor:
    return values if isinstance(values, Tensor) else torch.from_numpy(values)


def log(values: Array) -> Tensor:
    return values.log() if isinstance(values, Tensor) else torch.from_numpy(np.log(values))


def stack(values: Sequence[Array]) -> Array:
    return torch.stack(list(values)) if isinstance(values[0], Tensor) else np.array(values)


def at_least(values: Array, bound: Any) -> Array:
    return values.clamp_min(bound) if isinstance(values, Tensor) else np.maximum(values, bound)


def at_most(values: Array, bound: Any) -> Array:
    return values.clamp_max(bound) if isinstance(values, Tensor) else np.minimum(values, bound)


def store(buffer: Array, value: Array, condition: Array) -> None:
    """Update in place, which CUDA graphs replay, and for a tensor without a branch on the host."""
    if isinstance(buffer, Tensor):
        buffer.copy_(torch.where(condition, value, buffer))
    elif condition:
        buffer[...] = value


def plain_arithmetic(reference: Array) -> AbstractContextManager[Any]:
    """No half precision from autocast, and no warnings from NumPy on a batch with NaN."""
    if not isinstance(reference, Tensor):
        return np.errstate(all="ignore")
    device = reference.device.type
    casting = device != "meta" and torch.is_autocast_enabled(device)
    return torch.autocast(device, enabled=False) if casting else nullcontext()
