"""What every kind of input must say for itself, from training to export."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Protocol

import pandas as pd
import torch
from torch import Tensor

from rs_lightning.data.inputs import FileOptions, Inputs
from rs_lightning.errors import InputError
from rs_lightning.stored.migrations.preprocessing import current_preprocessing

Move = Callable[[Tensor], Tensor]  # to the backbone's device


class Encoded(Protocol):
    """Encoded inputs: a tensor, or something that reads a batch of them when it is indexed."""

    def __len__(self) -> int: ...
    def __getitem__(self, indices: Tensor, /) -> Tensor: ...


@dataclass
class Encoder(ABC):
    """Preprocessing, fitted on the training split. A subclass is a dataclass of the JSON values to save."""

    kind: ClassVar[str | None]  # its name in a saved model
    source: ClassVar[str]  # the `data=` option that gives such inputs
    export_axes: ClassVar[dict[int, str]] = {0: "batch"}  # those of the ONNX input that have no fixed size

    @abstractmethod
    def encode(self, raw: Any) -> Encoded:
        """Raw inputs in the compact form in which they are stored and augmented."""

    @abstractmethod
    def scale(self, batch: Tensor) -> Tensor:
        """A stored batch as the backbone's input, on the batch's device."""

    @abstractmethod
    def accepts(self, raw: Any) -> bool:
        """Whether a source's raw inputs are of this kind."""

    @abstractmethod
    def read_values(self, x: Any) -> Inputs:
        """New data that is in memory."""

    @abstractmethod
    def read_file(self, path: Path, options: FileOptions) -> Inputs:
        """New data in a file or folder that exists."""

    @abstractmethod
    def export_examples(self, count: int, stream: torch.Generator) -> Tensor:
        """Random inputs for the ONNX graph, on the training data's scale."""

    def from_export(self, inputs: Tensor) -> Tensor:
        """The ONNX graph's input as the backbone's."""
        return self.scale(inputs)

    def read(self, x: Any, options: FileOptions | None = None) -> Inputs:
        """Whatever a user gives a model to predict on."""
        if not self.is_path(x):
            return self.read_values(x)
        if not (path := Path(x).expanduser()).exists():
            raise InputError(f"There is no file or folder {path}. Check the path.")
        return self.read_file(path, options or FileOptions())

    def is_path(self, x: Any) -> bool:
        return isinstance(x, str | PathLike)

    def apply(self, network: Callable[[Any], Tensor], raw: Any, size: int, move: Move) -> Tensor:
        """The network's output for each raw input, computed `size` at a time or fewer."""
        encoded = self.encode(raw)
        batches = self.batches(encoded, torch.arange(len(encoded)), size)
        outputs = torch.cat([network(self.scale(move(encoded[indices]))) for indices in batches])
        return outputs[torch.cat(batches).argsort()]

    def batches(self, encoded: Encoded, indices: Tensor, size: int) -> tuple[Tensor, ...]:
        """These examples in the batches that are quickest to compute, where their order is free."""
        return indices.split(size)

    def content(self, encoded: Encoded, index: int) -> bytes:
        """What identifies an example."""
        return encoded[torch.tensor(index)].numpy().tobytes()

    def named_columns(self, encoded: Encoded) -> pd.DataFrame | None:
        """The inputs as columns that a user would know by name, if they have any."""
        return None

    def summary(self) -> str | None:
        """A line on what was guessed about the inputs, if anything was."""
        return None

    def state(self) -> dict[str, Any] | None:
        return asdict(self)

    @classmethod
    def restored(cls, state: Any, input_shape: list[int] | None) -> "Encoder":
        return cls(**state)


def restore_encoder(kind: str | None, state: Mapping[str, Any] | None, input_shape: list[int] | None) -> Encoder:
    state = current_preprocessing(kind, None if state is None else dict(state))
    return {encoder.kind: encoder for encoder in Encoder.__subclasses__()}[kind].restored(state, input_shape)
