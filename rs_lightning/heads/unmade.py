"""A head's state on the meta device, where loaders build a model before they fill it."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor


class Unmade(Tensor):
    """A meta tensor whose `empty_like` on a real device holds `initial`.

    That call is how transformers makes a buffer that the checkpoint lacks. It then initialises only the layers that it
    knows, and would leave a head with arbitrary memory.
    """

    initial: Tensor

    @classmethod
    def of(cls, initial: Tensor, dtype: torch.dtype) -> Self:
        unmade = torch.empty(initial.shape, dtype=dtype, device="meta").as_subclass(cls)
        unmade.initial = initial
        return unmade

    @classmethod
    def __torch_function__(cls, function: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*args, **(kwargs or {}))
        return result.copy_(args[0].initial) if function is torch.empty_like else result

    def __deepcopy__(self, memo: dict) -> Self:
        return self.of(self.initial, self.dtype)
