"""Sums over all the processes of a distributed job. In a single process they change nothing."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


class _Thread(threading.local):
    alone = False


_thread = _Thread()


@contextmanager
def apart_from_ranks() -> Iterator[None]:
    """This thread works as a single process would, also within somebody's distributed job."""
    before, _thread.alone = _thread.alone, True
    try:
        with torch.autograd.set_multithreading_enabled(False):  # a GPU's backward pass would run in another thread
            yield
    finally:
        _thread.alone = before


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() and not _thread.alone else 1


def has_peers() -> bool:
    return world_size() > 1


def sum_over_ranks_(values: Tensor) -> Tensor:
    """Sum in place, outside autograd."""
    if has_peers():
        dist.all_reduce(values)
    return values


class _Sum(torch.autograd.Function):
    """Every rank's loss depends on the sum, so the gradient is summed too."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        return sum_over_ranks_(values.clone())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return sum_over_ranks_(grad.clone(memory_format=torch.contiguous_format))


def join_over_ranks(rows: Tensor) -> Tensor:
    """All ranks' rows, differentiably. The ranks may hold different numbers of them."""
    if not has_peers():
        return rows
    rank = dist.get_rank()
    sizes = torch.zeros(world_size(), dtype=torch.long, device=rows.device)
    sizes[rank] = len(rows)
    sum_over_ranks_(sizes)
    return _Sum.apply(torch.nn.functional.pad(rows, (0, 0, int(sizes[:rank].sum()), int(sizes[rank + 1 :].sum()))))
