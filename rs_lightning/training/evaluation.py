"""One pass over held-out data, scored under each prior."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DistributedSampler

from rs_lightning.heads import Head
from rs_lightning.metrics.class_metrics import ClassMetrics
from rs_lightning.metrics.samples import Samples, as_samples, counted_samples, row_blocks
from rs_lightning.metrics.scores import shot_recalls
from rs_lightning.numerics.ranks import has_peers
from rs_lightning.numerics.tensors import sent


class Evaluation:
    """Metrics under `trained`, and under `uniform` if the head knows enough to give it.

    This is no submodule, so DDP, FSDP and weight averaging leave its counts alone.
    """

    def __init__(self, head: Head, classes: Sequence[str], ignore_index: int, confusion: bool = True) -> None:
        self.head = head
        self.rows = 0
        self.ignore_index = ignore_index
        self.metrics = {
            prior: ClassMetrics(
                classes, ignore_index=ignore_index, confusion=confusion, distributed_available_fn=has_peers
            ).to(head.prior.device)
            for prior in scored_priors(head)
        }

    def update(self, logits: Tensor, target: Tensor, real: Tensor | None = None) -> None:
        """Score a backbone's logits. `real` is False for the rows that a sampler added as padding."""
        self.rows += len(target)
        for batch in under_priors(self.head, list(self.metrics), logits, target, self.ignore_index, real):
            for prior, samples in batch.items():
                labels = samples.labels if samples.soft is None else samples.soft
                self.metrics[prior].update(samples.logits, labels, samples.counted)

    def compute(self) -> dict[str, dict[str, Tensor]]:
        return {prior: metrics.compute() for prior, metrics in self.metrics.items()}

    def scalars(self, train_counts: Sequence[int] | None = None) -> dict[str, float]:
        flat: dict[str, float] = {}
        for prior, metrics in self.metrics.items():
            shots = shot_recalls(metrics.compute()["recall"], train_counts)
            own = metrics.scalars() | {name: float(recall) for name, recall in shots.items() if not recall.isnan()}
            flat |= {f"{prior}/{name}": value for name, value in own.items()}
        return flat


@torch.no_grad()
def under_priors(
    head: Head, priors: Sequence[str], logits: Tensor, target: Tensor, ignore_index: int, real: Tensor | None = None
) -> Iterator[dict[str, Samples]]:
    """A batch of a backbone's logits, as blocks of samples under each prior. Only `real` examples count."""
    classes, mask = len(head.prior), counted_samples(logits, target, ignore_index)
    if real is not None:
        mask = mask & sent(real, mask.device).view(-1, *[1] * (mask.ndim - 1))
    for block, labels, counted in row_blocks(logits, target, mask):
        yield {
            prior: as_samples(head.under_prior(block, prior), labels, classes, ignore_index, counted)
            for prior in priors
        }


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
