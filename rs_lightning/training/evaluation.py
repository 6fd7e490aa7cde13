"""One pass over held-out data, scored under each prior."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DistributedSampler

from rs_lightning.heads import Head
from rs_lightning.metrics import ClassMetrics, counted_samples
from rs_lightning.metrics.samples import row_blocks
from rs_lightning.tensors import sent


class Evaluation:
    """Metrics under `trained`, and under `uniform` if the head knows enough to give it.

    This is no submodule, so DDP, FSDP and weight averaging leave its counts alone.
    """

    def __init__(self, head: Head, classes: Sequence[str], ignore_index: int, confusion: bool = True) -> None:
        self.head = head
        self.rows = 0
        self.ignore_index = ignore_index
        self.metrics = {
            prior: ClassMetrics(classes, ignore_index=ignore_index, confusion=confusion).to(head.prior.device)
            for prior in scored_priors(head)
        }

    def update(self, logits: Tensor, target: Tensor, real: Tensor | None = None) -> None:
        """Score a backbone's logits. `real` is False for the rows that a sampler added as padding."""
        self.rows += len(target)
        mask = counted_samples(logits, target, self.ignore_index)
        if real is not None:
            mask = mask & sent(real, mask.device).view(-1, *[1] * (mask.ndim - 1))
        for block, labels, counted in row_blocks(logits, target, mask):
            for prior, metrics in self.metrics.items():
                metrics.update(self.head.under_prior(block, prior), labels, counted)

    def compute(self) -> dict[str, dict[str, Tensor]]:
        return {prior: metrics.compute() for prior, metrics in self.metrics.items()}

    def scalars(self) -> dict[str, float]:
        return {f"{prior}/{k}": v for prior, metrics in self.metrics.items() for k, v in metrics.scalars().items()}


def scored_priors(head: Head) -> list[str]:
    try:
        head.for_prior(head.prior.new_zeros(1, len(head.prior)), "uniform")
    except ValueError:
        return ["trained"]
    return ["trained", "uniform"]


def not_padding(loader: Any, start: int, count: int) -> Tensor | None:
    """Which of this rank's next rows are real. A DistributedSampler repeats rows until all ranks have as many."""
    sampler = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
    if not isinstance(sampler, DistributedSampler):
        return None
    dataset: Any = sampler.dataset
    return torch.arange(start, start + count) * sampler.num_replicas + sampler.rank < len(dataset)
