"""Reading users' arrays, lists and tensors alike."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rs_lightning.errors import InputError


def as_tensor(values: Any, name: str) -> Tensor:
    """Real numbers as a tensor, sharing their memory where torch can. Callers never write to it."""
    if isinstance(values, Tensor):
        if values.is_complex():
            raise InputError(f"{name} must hold real numbers, but holds {values.dtype}.")
        return values
    try:
        array = np.asarray(values)
        if array.dtype not in (np.float16, np.float32, np.float64):
            array = array.astype(np.float64, casting="unsafe" if array.dtype == object else "same_kind")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of real numbers ({error}).") from error
    if any(stride < 0 or stride % array.itemsize for stride in array.strides):
        array = array.copy()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def nonnegative(values: Any, name: str, length: int, device: torch.device | str) -> Tensor:
    """A float64 vector of `length` finite numbers, none negative."""
    vector = as_tensor(values, name).to(device, torch.float64)
    if vector.shape != (length,):
        raise InputError(f"{name} must have shape ({length},), but has shape {tuple(vector.shape)}.")
    bad = ~(vector.isfinite() & (vector >= 0))
    if bad.any():
        first = int(bad.nonzero()[0])
        raise InputError(f"{name} must be finite and not negative, but entry {first} is {vector[first].item()}.")
    return vector


def shares(values: Any, name: str, length: int, device: torch.device | str) -> Tensor:
    """Counts or shares, scaled to sum to 1."""
    vector = nonnegative(values, name, length, device).detach()
    if not vector.any():
        raise InputError(f"{name} is zero for every class. Give at least one a positive share.")
    return vector / vector.sum()
