"""Training an ensemble whose members each hold out a fold, so that every row both trains and validates."""

from typing import Any

import torch
from torch import Tensor

from rs_lightning.backbones.tabular import Tabular
from rs_lightning.training.batch_forms import labelled
from rs_lightning.training.classifier import Classifier


class EnsembleClassifier(Classifier):
    """A batch is `(inputs, labels)`, or `(inputs, held_by, labels)`. Its checkpoints load as a `Classifier`'s."""

    backbone: Tabular

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        inputs, target = labelled(batch)
        inputs, *held_by = inputs if isinstance(inputs, tuple) else [inputs]
        losses = []
        # The head sees one member at a time. Joined, each row would count several times, and look like a shifted batch.
        for member, logits in enumerate(self.backbone.each(inputs).float()):
            own = target.masked_fill(held_by[0] == member, self.ignore_index) if held_by else target
            losses.append(self._loss(logits, own))
        return torch.stack(losses).mean() + self.backbone.penalty()
