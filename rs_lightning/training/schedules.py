"""Learning-rate schedules in fractions of the run, so that they follow `epochs` and `batch_size`."""

import math
from collections.abc import Sequence

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR


def cosine(optimizer: Optimizer, total_steps: int, warmup: float = 0.0) -> LambdaLR:
    """A linear rise over the fraction `warmup`, under half a cosine wave."""

    def factor(step: int) -> float:
        return _rise(step, warmup * total_steps) * (1 + math.cos(math.pi * step / max(1, total_steps))) / 2

    return LambdaLR(optimizer, factor)


def drops(optimizer: Optimizer, total_steps: int, at: Sequence[float], gamma: float, warmup: float = 0.0) -> LambdaLR:
    """A linear rise over the fraction `warmup`, then a factor `gamma` at each fraction in `at`."""

    def factor(step: int) -> float:
        return _rise(step, warmup * total_steps) * gamma ** sum(step >= point * total_steps for point in at)

    return LambdaLR(optimizer, factor)


def _rise(step: int, steps: float) -> float:
    return min(1.0, (step + 1) / steps) if steps else 1.0
