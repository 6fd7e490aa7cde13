"""Side-by-side timing: the rivals take turns, so that a change in the machine's speed meets them all."""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence

import torch


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", type=torch.device, default="cpu")
    return parser


def rounds_of(
    rivals: Sequence[Callable[[], object]], device: torch.device, seconds: float, least: int = 5
) -> list[list[float]]:
    """Seconds per call for each rival in each round, after a warm-up."""

    def timed(function: Callable[[], object], calls: int) -> float:
        wait(device)
        start = time.perf_counter()
        for _ in range(calls):
            function()
        wait(device)
        return (time.perf_counter() - start) / calls

    for function in rivals:
        if timed(function, 1) < 0.5:
            timed(function, 3)
    calls = [max(1, int(0.02 / timed(function, 1))) for function in rivals]
    times: list[list[float]] = [[] for _ in rivals]
    end = time.perf_counter() + seconds
    while len(times[0]) < least or time.perf_counter() < end:
        order = range(len(rivals)) if len(times[0]) % 2 else reversed(range(len(rivals)))
        for index in order:
            times[index].append(timed(rivals[index], calls[index]))
    return times


def against_first(
    rivals: Sequence[Callable[[], object]], device: torch.device, seconds: float, least: int = 5
) -> tuple[float, list[float]]:
    """The first rival's median time, and for each other the median of its ratios to the first in the same round."""
    first, *others = rounds_of(rivals, device, seconds, least)
    ratios = [statistics.median(a / b for a, b in zip(other, first, strict=True)) for other in others]
    return statistics.median(first), ratios


def wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def duration(seconds: float) -> str:
    return (
        f"{seconds * 1e6:.0f} µs"
        if seconds < 1e-3
        else f"{seconds * 1e3:.1f} ms"
        if seconds < 1
        else f"{seconds:.2f} s"
    )
