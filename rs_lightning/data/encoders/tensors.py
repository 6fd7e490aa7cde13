"""Inputs that need no preprocessing: those of a user's own DataModule, and a frozen backbone's features."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from rs_lightning.data.array_files import array_inputs
from rs_lightning.data.encoders.base import Encoder, Move
from rs_lightning.data.inputs import Chunk, FileOptions, Inputs
from rs_lightning.errors import InputError


@dataclass
class TensorEncoder(Encoder):
    """An input is a tensor of this `shape`, or a dict or tuple of tensors if it is None."""

    kind = None
    source = "custom"

    shape: list[int] | None

    def encode(self, raw: Tensor) -> Tensor:
        return raw

    def scale(self, batch: Tensor) -> Tensor:
        return batch

    def accepts(self, raw: Any) -> bool:
        return False

    def read_values(self, x: Any) -> Inputs:
        return Inputs(iter([Chunk(x)]), None)

    def read_file(self, path: Path, options: FileOptions) -> Inputs:
        return array_inputs(path, options)

    def apply(self, network: Callable[[Any], Tensor], raw: Any, size: int, move: Move) -> Tensor:
        try:
            return torch.cat([network(batch) for batch in _batches(raw, size, move)])
        except (TypeError, RuntimeError) as error:
            shape = f", of shape {('N', *self.shape)}" if self.shape else ""
            raise InputError(f"This model takes tensors as its DataModule gave them{shape}: {error}") from error

    def export_examples(self, count: int, stream: torch.Generator) -> Tensor:
        if self.shape is None:
            raise InputError("Only a backbone that takes a single tensor can be exported to ONNX.")
        return torch.randn(count, *self.shape, generator=stream)

    def state(self) -> None:
        return None

    @classmethod
    def restored(cls, state: Any, input_shape: list[int] | None) -> Self:
        return cls(input_shape)


def _batches(raw: Any, size: int, move: Move) -> Iterator[Any]:
    parts = raw if isinstance(raw, Mapping) else dict(enumerate(raw if isinstance(raw, tuple) else [raw]))
    tensors = {key: torch.as_tensor(value) for key, value in parts.items()}
    for start in range(0, max([1, *map(len, tensors.values())]), size):
        batch = {key: move(value[start : start + size]) for key, value in tensors.items()}
        yield batch if isinstance(raw, Mapping) else tuple(batch.values())
