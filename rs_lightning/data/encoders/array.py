"""Preprocessing for numeric arrays: feature vectors and images of one size."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rs_lightning.data.array_files import array_chunks, array_inputs
from rs_lightning.data.encoders.base import Encoder
from rs_lightning.data.inputs import FileOptions, Inputs
from rs_lightning.errors import InputError
from rs_lightning.numerics.tensors import sent

_CHANNELS = (1, 2, 3, 4)
_SAMPLE_VALUES = 20_000_000  # enough for a mean and a deviation, without a float copy of all the data


@dataclass
class ArrayEncoder(Encoder):
    """Standardises each feature of a vector, or each channel of an image. Images are stored channels first."""

    kind = source = "arrays"

    shape: list[int]  # of one raw example
    mean: list[float]
    deviation: list[float]

    @classmethod
    def fit(cls, raw: np.ndarray, standardize: bool = True) -> Self:
        shape = list(raw.shape[1:])
        if not standardize:
            return cls(shape, [0.0], [1.0])
        sample = channels_first(raw[:: max(1, raw.size // _SAMPLE_VALUES) if raw.ndim > 2 else 1])
        axes = (0, *range(2, sample.ndim))
        mean, deviation = sample.mean(axes, dtype=np.float64), sample.std(axes, dtype=np.float64)
        noise = deviation <= np.abs(mean) * np.finfo(np.float32).eps  # of a constant feature, and no scale
        return cls(shape, mean.tolist(), np.where(noise, np.maximum(deviation, 1.0), deviation).tolist())

    def encode(self, raw: Any) -> Tensor:
        raw = np.asarray(raw)
        if list(raw.shape[1:]) != self.shape:
            raise InputError(f"The model takes inputs of shape {('N', *self.shape)}, got {raw.shape}.")
        return torch.from_numpy(
            np.array(channels_first(raw), np.uint8 if raw.dtype == np.uint8 else np.float32, order="C")
        )

    def scale(self, batch: Tensor) -> Tensor:
        return (batch - self._per_channel(self.mean, batch)).div_(self._per_channel(self.deviation, batch))

    def accepts(self, raw: Any) -> bool:
        return isinstance(raw, np.ndarray) and raw.dtype != object

    def read_values(self, x: Any) -> Inputs:
        x = x.numpy(force=True) if isinstance(x, Tensor) else np.asarray(x)
        if x.ndim == 0 or x.dtype.kind not in "biuf":
            raise InputError(f"The model takes numbers of shape {('N', *self.shape)}, got {x.dtype} {x.shape}.")
        return Inputs(array_chunks(x, "The input"), len(x))

    def read_file(self, path: Path, options: FileOptions) -> Inputs:
        return array_inputs(path, options)

    def named_columns(self, encoded: Any) -> pd.DataFrame | None:
        return pd.DataFrame(encoded.numpy(), dtype=np.float32).add_prefix("feature ") if encoded.ndim == 2 else None

    def export_examples(self, count: int, stream: torch.Generator) -> Tensor:
        noise = torch.randn(count, *self.shape, generator=stream)
        mean, deviation = torch.tensor(self.mean), torch.tensor(self.deviation)
        return mean + deviation * noise if noise.ndim == 2 else mean.mean() + deviation.mean() * noise

    def from_export(self, inputs: Tensor) -> Tensor:
        return self.scale(channels_first(inputs))

    @staticmethod
    def _per_channel(values: list[float], batch: Tensor) -> Tensor:
        per_channel = torch.tensor(values, dtype=torch.float32).view(-1, *[1] * (batch.ndim - 2))
        return sent(per_channel, batch.device)


def channels_first(raw: Any) -> Any:
    """For an array or a tensor."""
    if raw.ndim == 2:
        return raw
    if raw.ndim > 3 and raw.shape[-1] in _CHANNELS:
        return (torch if isinstance(raw, Tensor) else np).moveaxis(raw, -1, 1)
    return raw if raw.ndim > 3 and raw.shape[1] in _CHANNELS else raw[:, None]
