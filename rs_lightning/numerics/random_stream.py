"""Random numbers for a thread that must leave torch's global stream, which all threads share, to its program."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rs_lightning.numerics.tensors import sent

_DRAWS = {torch.rand, torch.randn, torch.randint, torch.randperm, Tensor.uniform_, Tensor.normal_, Tensor.bernoulli_}


class _Thread(threading.local):
    stream: torch.Generator | None = None


_thread = _Thread()


class StartingWeights(TorchFunctionMode):
    """Layers that this thread builds on the CPU draw from `stream`, by default a new one. Too slow for training."""

    def __init__(self, stream: torch.Generator | None = None) -> None:
        super().__init__()
        self.stream = stream or torch.Generator()

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (func in _DRAWS or "generator" in kwargs) and kwargs.get("generator") is None:  # nn.init passes None
            devices = [value.device for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
            if torch.device(next(iter(devices), kwargs.get("device")) or torch.get_default_device()).type == "cpu":
                kwargs = kwargs | {"generator": self.stream}
        return func(*args, **kwargs)


@contextmanager
def own_stream() -> Iterator[None]:
    """In this thread, `seeded` and `drawn_like` take a private stream."""
    before, _thread.stream = _thread.stream, torch.Generator()
    try:
        yield
    finally:
        _thread.stream = before


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For building a model. Training goes on with the same stream."""
    (_thread.stream or torch).manual_seed(seed)
    with StartingWeights(_thread.stream) if _thread.stream else nullcontext():
        yield


def drawn_like(like: Tensor, fill: Callable[..., Tensor], *arguments: float) -> Tensor:
    """`fill` is a method such as `Tensor.normal_`."""
    if _thread.stream is None:
        return fill(torch.empty_like(like), *arguments)
    return sent(fill(torch.empty_like(like, device="cpu"), *arguments, generator=_thread.stream), like.device)
