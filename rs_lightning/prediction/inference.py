"""The steps of a prediction: from raw inputs to the backbone's logits, and from those to logits under a class mix."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rs_lightning.backbones.calling import backbone_logits
from rs_lightning.data.group_means import with_means
from rs_lightning.errors import InputError
from rs_lightning.heads import Head
from rs_lightning.heads.calibrated import CalibratedHead
from rs_lightning.heads.foreign import is_built_in
from rs_lightning.numerics.mix import Adjustment, as_shares
from rs_lightning.numerics.tensors import evaluation_batch_size, exact_kernels, usable_device
from rs_lightning.prediction.changed_columns import Usual
from rs_lightning.prediction.last_features import recorded_features
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.shift.columns import Features
from rs_lightning.shift.label_shift import LabelShift
from rs_lightning.shift.verdict import ShiftEstimate

_SMALLEST_BATCH = 32


@dataclass(frozen=True)
class Rule:
    """From the backbone's logits to logits under a mix: the head under `prior`, then an estimate's `correction`."""

    head: Head
    prior: Any
    correction: Adjustment | None = None

    def __call__(self, logits: Tensor) -> Tensor:
        logits = self.head.under_prior(logits, self.prior)
        return logits if self.correction is None else self.correction(logits)

    def folded(self) -> Adjustment:
        """The rule without its head. Ours only add a bias. A calibrated one, or a user's own, has a slope too."""
        slope, bias = 1.0, self.head.bias_for(self.prior)
        if isinstance(self.head, CalibratedHead) or not is_built_in(self.head):
            slope = float((self.head.under_prior(torch.ones_like(bias)[None], self.prior) - bias).nanmean())
        whole = Adjustment(slope, bias)
        return whole if self.correction is None else whole.then(self.correction)


class Inference:
    """The backbone runs on `device`. The head's work is small, and stays on the CPU."""

    def __init__(self, model: SavedModel, device: str | torch.device = "cpu") -> None:
        self.device = usable_device(device)
        self.model = model
        model.backbone.to(self.device)
        model.head.cpu().requires_grad_(False)
        self.head, self.usual = model.typed_head, Usual.of(model)
        self.dtype = next((weight.dtype for weight in model.backbone.parameters()), torch.float32)
        shape = model.input_shape
        self.batch_size = evaluation_batch_size(math.prod(shape), _SMALLEST_BATCH) if shape else _SMALLEST_BATCH

    @torch.no_grad()
    def logits(self, raw: Any, means: Tensor | None = None) -> Tensor:
        """`means` are those of each row's group, for a table's model that takes them."""
        if means is None:
            return self._apply(self._forward, raw)
        waiting = means

        def network(batch: Tensor) -> Tensor:  # a table's batches come in order
            nonlocal waiting
            own, waiting = waiting.tensor_split([len(batch)])
            return self._forward(with_means(batch, self._move(own)))

        return self._apply(network, raw)

    @torch.no_grad()
    def observe(self, raw: Any) -> tuple[Tensor, np.ndarray | None]:
        """The logits, and what the check of an estimate needs: a row of bins per input, if the model has any."""
        check, encoder = self.shift.feature_check, self.model.encoder
        if check is None:
            return self.logits(raw), None
        if check.named:
            return self.logits(raw), check.bins(Features(encoder.named_columns(encoder.encode(raw))))
        with recorded_features(self.model.backbone) as seen:
            both = self._apply(lambda batch: torch.hstack([self._forward(batch), seen.pop()]), raw)
        classes = len(self.model.classes)
        return both[:, :classes], check.bins(Features(both[:, classes:]))

    def rule(self, prior: Any) -> Rule:
        """For a prior as `settled` gives it. An estimated mix brings the calibration that it was made with."""
        if not isinstance(prior, ShiftEstimate):
            return Rule(self.head, prior)
        if prior.classes != self.model.classes:
            raise InputError("This estimate is for a model with other classes. Estimate again with this one.")
        if prior.unchanged:
            return Rule(self.head, self.counted_mix if prior.trusted else "trained")
        return Rule(self.head, self.counted_mix, self.shift.logit_correction(prior))

    @property
    def counted_mix(self) -> Tensor:
        """The training labels' shares, which the calibration assumes. A head may have learned another mix."""
        return as_shares(self.shift.trained, self.model.classes)

    @property
    def shift(self) -> LabelShift:
        if self.model.shift is None:
            raise InputError("This model's head cannot change its prior, so it cannot estimate one. Use another head.")
        return self.model.shift

    def _apply(self, network: Callable[[Any], Tensor], raw: Any) -> Tensor:
        outputs = self.model.encoder.apply(network, raw, self.batch_size, self._move)
        if outputs.isnan().any():
            raise InputError("The model gives NaN for some of these inputs. Check them for NaN and huge values.")
        return outputs

    def _forward(self, batch: Any) -> Tensor:
        with exact_kernels():
            logits = backbone_logits(self.model.backbone, batch).cpu()
        return logits.to(torch.promote_types(logits.dtype, torch.float32))

    def _move(self, batch: Tensor) -> Tensor:
        return batch.to(self.device, self.dtype if batch.is_floating_point() else batch.dtype)
