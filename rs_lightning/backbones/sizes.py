"""Limits on what building a network may allocate."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from rs_lightning.config.targets import build, is_ours
from rs_lightning.errors import InputError
from rs_lightning.numerics.random_stream import StartingWeights

MOST_WEIGHTS = 1_000_000_000
MOST_TENSORS = 5_000

_FACTORIES = {
    *(torch.empty, torch.zeros, torch.ones, torch.full, torch.eye),
    *(torch.arange, torch.linspace, torch.rand, torch.randn, torch.randint),
}


class Budget(TorchFunctionMode):
    """Raises `InputError(message)` in place of making the tensor that would exceed either total."""

    def __init__(self, numbers: int, tensors: int, message: str) -> None:
        super().__init__()
        self.numbers, self.tensors, self.message = numbers, tensors, message

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _FACTORIES:
            try:
                self.numbers -= _count(func, args, kwargs)
            except (RuntimeError, TypeError) as error:  # not a size, or one past 64 bits
                raise InputError(self.message) from error
            self.tensors -= 1
            if min(self.numbers, self.tensors) < 0:
                raise InputError(self.message)
        return func(*args, **kwargs)


def _count(factory: Callable, args: tuple, kwargs: dict[str, Any]) -> int:
    """How many numbers the call would make. Plainer calls stand in for common ones whose meta kernels load sympy."""
    if factory in (torch.linspace, torch.randint):
        size = [kwargs[name] for name in ("steps", "size") if name in kwargs] or args[-1:]
        return torch.empty(*size, device="meta").numel()
    if factory is torch.randn:
        factory = torch.rand
    return factory(*args, **kwargs | {"device": "meta"}).numel()


def check_network_size(config: Mapping[str, Any]) -> None:
    """Refuse one of our backbones that is too large, by building it on the meta device, which has no memory."""
    if not is_ours(config["_target_"]):
        return
    message = (
        f"The backbone's sizes must be whole numbers that give at most {MOST_WEIGHTS:,} weights, in {MOST_TENSORS:,} "
        "tensors. Make its layers narrower or fewer, or its inputs smaller."
    )
    with StartingWeights(), torch.device("meta"), Budget(MOST_WEIGHTS, MOST_TENSORS, message):
        build(config)
