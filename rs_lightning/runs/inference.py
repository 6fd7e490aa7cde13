"""The steps of a prediction: from raw inputs to the backbone's logits, and from those to logits under a class mix."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from rs_lightning.core.heads import under_prior
from rs_lightning.core.mix import add_per_class, as_shares
from rs_lightning.core.shift import LabelShift
from rs_lightning.core.shift_estimate import ShiftEstimate
from rs_lightning.data.text_encoder import PADDING, TextEncoder
from rs_lightning.errors import InputError, suggestion
from rs_lightning.runs.priors import sample_rows, shares_by_name
from rs_lightning.runs.saved_model import SavedModel
from rs_lightning.training.batch_forms import backbone_logits

_NAMED_PRIORS = ("trained", "uniform", "estimate")
_BATCH_VALUES = 250_000
_LARGEST_BATCH, _SMALLEST_BATCH = 2048, 32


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
        size = _BATCH_VALUES // math.prod(model.input_shape or [_BATCH_VALUES])
        self.batch_size = min(max(size, _SMALLEST_BATCH), _LARGEST_BATCH)

    @torch.no_grad()
    def logits(self, raw: Any) -> Tensor:
        encoder = self.model.encoder
        if encoder is None:
            try:
                logits = torch.cat([self._forward(batch) for batch in self._tensor_batches(raw)])
            except (TypeError, RuntimeError) as error:
                shape = f", of shape {('N', *self.model.input_shape)}" if self.model.input_shape else ""
                raise InputError(f"This model takes tensors as its DataModule gave them{shape}: {error}") from error
        else:
            rows = encoder.encode(raw)
            order, size = torch.arange(len(rows)), self.batch_size
            if isinstance(encoder, TextEncoder):  # Texts of like length share a batch, to save padding.
                order, size = (rows != PADDING).sum(1).argsort(stable=True), _SMALLEST_BATCH
            batches = (encoder.scale(rows[indices].to(self.device)) for indices in order.split(size))
            logits = torch.cat([self._forward(batch) for batch in batches])[order.argsort()]
        if logits.isnan().any():
            raise InputError("The model gives NaN for some of these inputs. Check them for NaN and huge values.")
        return logits

    def rule(self, prior: Any) -> Callable[[Tensor], Tensor]:
        """From the backbone's logits to logits under `prior`. Only an estimated mix comes with calibration."""
        model = self.model
        if isinstance(prior, ShiftEstimate):
            if prior.classes != model.classes:
                raise InputError("This estimate is for a model with other classes. Estimate again with this one.")
            shift = self._shift()
            as_trained = self.rule(shift.trained)
            if prior.unchanged:
                return as_trained
            # Calibration is a slope and an offset per class. In this form it also suits ONNX and dense outputs.
            offset = shift.log_likelihood(torch.zeros(1, len(shift.classes)))[0] + torch.tensor(prior.applied).log()
            return lambda logits: add_per_class(as_trained(logits) / shift.temperature, offset)
        if isinstance(prior, str) and prior not in _NAMED_PRIORS:
            raise InputError(
                f"prior must be trained, uniform, estimate or shares, not {prior!r}.{suggestion(prior, _NAMED_PRIORS)}"
            )
        if isinstance(prior, Mapping | pd.Series):
            prior = shares_by_name(prior.items(), model.classes, "prior")
        prior = prior if isinstance(prior, str) else as_shares(prior, len(model.classes))
        return partial(under_prior, model.head, prior=prior)

    def estimate(self, logits: Iterable[Tensor], confidence: float = 0.95) -> ShiftEstimate:
        shift = self._shift()
        sample = sample_rows(logits, len(self.model.classes))
        return shift.estimate(self.rule(shift.trained)(sample), confidence=confidence)

    def _shift(self) -> LabelShift:
        if self.model.shift is None:
            raise InputError("This model's head cannot change its prior, so it cannot estimate one. Use another head.")
        return self.model.shift

    def _forward(self, batch: Any) -> Tensor:
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):  # as the run was scored
            logits = backbone_logits(self.model.backbone, batch).cpu()
        return logits.to(torch.promote_types(logits.dtype, torch.float32))

    def _tensor_batches(self, raw: Any) -> Iterator[Any]:
        """A user's own DataModule did the preprocessing, so `raw` is a tensor, or a dict or tuple of them."""
        parts = raw if isinstance(raw, Mapping) else dict(enumerate(raw if isinstance(raw, tuple) else [raw]))
        tensors = {key: torch.as_tensor(value) for key, value in parts.items()}
        length = max(map(len, tensors.values()), default=0)
        dtype = next((weight.dtype for weight in self.model.backbone.parameters()), torch.float32)
        for start in range(0, max(length, 1), self.batch_size):
            batch = {key: value[start : start + self.batch_size] for key, value in tensors.items()}
            batch = {key: v.to(self.device, dtype if v.is_floating_point() else v.dtype) for key, v in batch.items()}
            yield batch if isinstance(raw, Mapping) else tuple(batch.values())
