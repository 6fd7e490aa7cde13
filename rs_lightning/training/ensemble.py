"""Training an ensemble whose members each hold out a fold, so that every row both trains and validates."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from rs_lightning.backbones.tabular import Tabular
from rs_lightning.data.batches import Weighted
from rs_lightning.data.group_batches import Grouped
from rs_lightning.metrics import counted_samples
from rs_lightning.numerics.random_stream import drawn_like
from rs_lightning.training.batch_forms import labelled
from rs_lightning.training.classifier import Classifier
from rs_lightning.training.loss import mean_loss

_LEAST_SHARE, _MOST_ADDED = 1 / 128, 0.25


def rare_repeats(counts: Sequence[int]) -> Tensor:
    """How often an epoch shows each class's rows. A class that most batches lack is hardly learned in a short run."""
    wanted = sum(counts) * min(_LEAST_SHARE, _MOST_ADDED / len(counts))
    return torch.tensor([max(int(wanted / count), 1) if count else 1 for count in counts])


class EnsembleClassifier(Classifier):
    """A batch is `(inputs, labels)`, or `(inputs, held_by, labels)`. Its checkpoints load as a `Classifier`'s.

    `repeats` says how often the loader shows each class's rows. The head's counts and the loss both allow for that,
    so the model is what it would be on the rows as they are.
    """

    backbone: Tabular
    repeats: Tensor

    def __init__(self, *arguments: Any, repeats: Tensor | None = None, **options: Any) -> None:
        super().__init__(*arguments, **options)
        repeats = torch.ones(len(self.classes)) if repeats is None else repeats.float()
        self.register_buffer("repeats", repeats, persistent=False)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        inputs, target = labelled(batch)
        inputs, weights = inputs if isinstance(inputs, Weighted) else (inputs, None)
        inputs, groups = (inputs.inputs, inputs.groups) if isinstance(inputs, Grouped) else (inputs, None)
        inputs, *held_by = inputs if isinstance(inputs, tuple) else [inputs]
        count, device = self.backbone.members, target.device
        members = torch.arange(count, device=device)[:, None]
        # The head counts a row once, by a member that trains on it. Several copies would look like a shifted batch.
        counted = members == (held_by[0] + 1 if held_by else torch.arange(len(target), device=device)) % count
        repeats = self.repeats[target.clamp(min=0)].float()
        counted &= drawn_like(repeats, Tensor.uniform_) * repeats < 1
        target = target.expand(count, -1)
        target = (target.masked_fill(members == held_by[0], self.ignore_index) if held_by else target).flatten()
        logits = self.backbone.each(inputs).flatten(0, 1).float()
        head, mask = self.typed_head, counted_samples(logits, target, self.ignore_index)
        if groups is None:
            output = head(logits, mask=counted.flatten() & mask, target=target)
        else:  # each member has a mix of its own for each group
            output = head(logits, mask=mask, target=target, groups=(groups * count + members).flatten())
        output = output + self.repeats.log()
        if weights is not None:  # a soft label's loss is in proportion to its sum
            target = one_hot(target * mask, len(self.classes)) * weights.repeat(count)[:, None]
        loss = mean_loss(head, output, target, mask, self.label_smoothing, self._own_loss)
        return loss + self.backbone.penalty()
