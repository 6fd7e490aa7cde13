"""The steps of a prediction: from raw inputs to the backbone's logits, and from those to logits under a class mix."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rs_lightning.errors import InputError
from rs_lightning.heads.foreign import as_head
from rs_lightning.mix import add_per_class
from rs_lightning.prediction.last_features import recorded_features
from rs_lightning.prediction.priors import given_shares
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.shift.columns import Features
from rs_lightning.shift.estimates import widen
from rs_lightning.shift.label_shift import LabelShift
from rs_lightning.shift.verdict import ShiftEstimate, check_adapt
from rs_lightning.tensors import evaluation_batch_size, exact_kernels
from rs_lightning.training.batch_forms import backbone_logits
from rs_lightning.vocabulary import check_prior_name

_SMALLEST_BATCH = 32


class Inference:
    """The backbone runs on `device`. The head's work is small, and stays on the CPU."""

    def __init__(self, model: SavedModel, device: str | torch.device = "cpu") -> None:
        try:
            self.device = torch.empty(0, device=device).device
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"Cannot use the device {device!r}: {str(error).splitlines()[0]}. Try cpu.") from error
        self.model = model
        model.backbone.to(self.device)
        model.head.requires_grad_(False)
        self.head = as_head(model.head)
        self.dtype = next((weight.dtype for weight in model.backbone.parameters()), torch.float32)
        shape = model.input_shape
        self.batch_size = evaluation_batch_size(math.prod(shape), _SMALLEST_BATCH) if shape else _SMALLEST_BATCH

    @torch.no_grad()
    def logits(self, raw: Any) -> Tensor:
        return self._apply(self._forward, raw)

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

    def rule(self, prior: Any, adapt: str = "auto") -> Callable[[Tensor], Tensor]:
        """From the backbone's logits to logits under `prior`. Only an estimated mix comes with calibration."""
        check_adapt(adapt)
        model = self.model
        if isinstance(prior, ShiftEstimate):
            if prior.classes != model.classes:
                raise InputError("This estimate is for a model with other classes. Estimate again with this one.")
            as_trained = self.rule(self.shift.trained)
            prior = prior.under(adapt)
            if prior.unchanged:
                return as_trained if prior.trusted else self.rule("trained")
            # The correction is a slope and an offset per class. In this form it also suits ONNX and dense outputs.
            slope, offset = self.shift.correction(prior)
            trained = torch.from_numpy(self.shift.trained)
            offset = widen(offset - slope * trained[trained > 0].log(), trained > 0, -math.inf)
            return lambda logits: add_per_class(as_trained(logits) * slope, offset)
        if isinstance(prior, str):
            check_prior_name(prior)
        else:
            prior = given_shares(prior, model.classes)
        return partial(self.head.under_prior, prior=prior)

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
