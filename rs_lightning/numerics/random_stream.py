"""Borrowing torch's random stream, which layers draw from and which all of a process's threads share."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

_one_borrower = threading.RLock()


@contextmanager
def borrowed_stream(gpus: Sequence[int] = ()) -> Iterator[None]:
    """Threads take turns, and each leaves the streams of the CPU and of `gpus` as it found them."""
    with _one_borrower, torch.random.fork_rng(gpus, device_type="cuda"):
        yield
