"""Reading users' arrays, lists and tensors alike, and how a trained model is run on them."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rs_lightning.errors import InputError

_exact_lock, _exact_undoing, _exact_users = threading.Lock(), ExitStack(), 0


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
    vector = as_tensor(values, name).to(device).double()  # in this order, since its own device may lack float64
    if vector.shape != (length,):
        raise InputError(f"{name} must have shape ({length},), but has shape {tuple(vector.shape)}.")
    bad = ~(vector.isfinite() & (vector >= 0))
    if bad.any():
        first = int(bad.nonzero()[0])
        raise InputError(f"{name} must be finite and not negative, but entry {first} is {vector[first].item()}.")
    return vector


def usable_device(device: str | torch.device) -> torch.device:
    """Where torch puts a tensor for `device`: "cuda" becomes the current GPU."""
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"Cannot use the device {device!r}: {str(error).splitlines()[0]}. Try cpu.") from error


def sent(values: Tensor, device: torch.device) -> Tensor:
    """A CPU tensor on `device`, without waiting for the work queued there. On MPS such a copy can arrive corrupt."""
    return values.to(device, non_blocking=values.is_cpu and device.type != "mps")


@contextmanager
def exact_kernels() -> Iterator[None]:
    """No TF32 and no varying algorithms, so that a model predicts as it was scored.

    These settings are the whole process's, so the first thread to come makes them, and the last to go undoes them.
    """
    global _exact_users
    with _exact_lock:
        if not _exact_users:
            _make_exact(_exact_undoing)
        _exact_users += 1
    try:
        yield
    finally:
        with _exact_lock:
            _exact_users -= 1
            if not _exact_users:
                _exact_undoing.close()


def _make_exact(undoing: ExitStack) -> None:
    backends: Any = torch.backends
    cudnn = backends.cudnn
    wanted: list[tuple[Any, str, Any]] = [(cudnn, "deterministic", True), (cudnn, "benchmark", False)]
    # A backbone's `cudnn.flags` raises unless torch's older switch agrees with the precisions, and it leaves an
    # inherited precision set. Reading the switch raises if the program has already made them disagree.
    with suppress(RuntimeError):
        wanted += [(cudnn, "allow_tf32", False)] * cudnn.allow_tf32
        inherited = cudnn.fp32_precision == backends.fp32_precision
        undoing.callback(setattr, cudnn, "fp32_precision", "none" if inherited else cudnn.fp32_precision)
    # The same holds for the older switch of matrix products, which `set_float32_matmul_precision` sets.
    with suppress(RuntimeError):
        if (precision := torch.get_float32_matmul_precision()) != "highest":
            undoing.callback(setattr, backends.mkldnn.matmul, "fp32_precision", backends.mkldnn.matmul.fp32_precision)
            undoing.callback(torch.set_float32_matmul_precision, precision)
            torch.set_float32_matmul_precision("highest")
    # Parents first: a precision that is only inherited then needs no change, and stays inherited afterwards.
    wanted += [(part, "fp32_precision", "ieee") for part in (backends, cudnn, cudnn.conv, backends.cuda.matmul)]
    for part, name, value in wanted:
        if (before := getattr(part, name)) != value:
            undoing.callback(setattr, part, name, before)
            setattr(part, name, value)


def evaluation_batch_size(values_per_example: int, least: int) -> int:
    """Small inputs are evaluated in large batches, since each batch has an overhead."""
    return max(least, min(250_000 // max(values_per_example, 1), 2048))
