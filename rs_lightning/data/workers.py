"""Reading batches of inputs, such as image files, ahead of their use."""

import multiprocessing
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader


def read_ahead(inputs: Any, batches: Sequence[Tensor], workers: int, device: torch.device) -> Iterable[Tensor]:
    """`inputs[indices]` for each batch of indices, in order.

    Workers are processes where those are forked. Where each would import torch anew, for every pass, they are threads.
    """
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    if workers and method != "fork":
        return _in_threads(inputs, batches, workers)
    pinned = device.type == "cuda"
    # Its own generator keeps the loader from drawing on the stream that dropout and augmentation use.
    return DataLoader(
        inputs, batch_size=None, sampler=batches, num_workers=workers, pin_memory=pinned, generator=torch.Generator()
    )


def _in_threads(inputs: Any, batches: Sequence[Tensor], workers: int) -> Iterator[Tensor]:
    pending: deque[Future[Tensor]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for indices in batches:
            pending.append(pool.submit(inputs.__getitem__, indices))
            if len(pending) > workers:
                yield pending.popleft().result()
        yield from (batch.result() for batch in pending)
