"""What the head's all-reduces add to a step, on two CPU processes over gloo.

They run in sequence, so the cost is latency. On paper, a tree over 64 GPUs (12 hops of 2 to 5 µs) adds 0.2 to 0.5 ms
to a step at C = 4, and a ring ten times that.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import torch
import torch.distributed as dist
from head_speed import loss_and_gradient
from printing import print_table
from timing import duration


def median_seconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(200):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(rank: int, meeting: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=meeting, rank=rank, world_size=2)
    rows = []
    for classes in (10, 1000):
        for steps in (1, 4, 16):
            call = loss_and_gradient((64, classes), steps, torch.device("cpu"))
            with patch.object(dist, "all_reduce") as skipped:
                call()
            with patch.object(dist, "all_reduce", lambda values: None):
                alone = median_seconds(call)
            dist.barrier()
            together, count = median_seconds(call), skipped.call_count
            rows.append([f"{classes:,}", steps, count, *map(duration, (together, alone, (together - alone) / count))])
    if rank == 0:
        print_table(["K", "C", "All-reduces", "Head and loss", "Without them", "Added by each"], rows)
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(measure, ((Path(folder) / "meeting").as_uri(),), nprocs=2)
