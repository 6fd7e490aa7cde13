"""A run's model as two files that need nothing else: `model.json` and `weights.safetensors`."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from torch import nn

from rs_lightning.backbones.rebuilding import load_weights, rebuild
from rs_lightning.backbones.sizes import MOST_TENSORS, Budget
from rs_lightning.data.encoders.base import Encoder, restore_encoder
from rs_lightning.errors import InputError
from rs_lightning.files import read_json, replacing, write_json
from rs_lightning.heads.foreign import as_head
from rs_lightning.shift.label_shift import LabelShift
from rs_lightning.terminal import printable
from rs_lightning.training.batch_forms import backbone_logits

MODEL_FORMAT = 2
FOLDER = "model"
_DESCRIPTION, _WEIGHTS = "model.json", "weights.safetensors"
_MOST_INPUT_VALUES = 2**26


@dataclass
class SavedModel:
    """The configs rebuild the modules without data or downloads."""

    classes: list[str]
    backbone: nn.Module
    backbone_config: dict[str, Any]
    head: nn.Module
    head_config: dict[str, Any]
    encoder: Encoder
    input_shape: list[int] | None
    shift: LabelShift | None
    train_counts: list[int] | None = None

    def save(self, run_directory: Path) -> None:
        folder = run_directory / FOLDER
        # Copies, since safetensors refuses tied weights and views.
        state = {name: value.cpu().contiguous().clone() for name, value in self._modules().state_dict().items()}
        weights = safetensors.torch.save(state)
        with replacing(folder / _WEIGHTS) as scratch:
            scratch.write_bytes(weights)
        description = {
            "format": MODEL_FORMAT,
            "classes": self.classes,
            "train_counts": self.train_counts,
            "prior": as_head(self.head).training_mix.tolist(),
            "backbone": self.backbone_config,
            "head": self.head_config,
            "input_shape": self.input_shape,
            "weights_sha256": hashlib.sha256(weights).hexdigest(),
            "calibration": self.shift and self.shift.state_dict(),
            "inputs": self.encoder.kind,
            "preprocessing": self.encoder.state(),
        }
        write_json(folder / _DESCRIPTION, description)

    @classmethod
    def load(cls, directory: Path, *, trust_code: bool) -> Self:
        folder = find_model(directory)
        saved = read_json(folder / _DESCRIPTION, MODEL_FORMAT)
        try:
            weights = (folder / _WEIGHTS).read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {folder / _WEIGHTS}: {error.strerror}. Copy the whole folder.") from error
        if hashlib.sha256(weights).hexdigest() != saved.get("weights_sha256"):
            raise InputError(f"{folder / _WEIGHTS} is truncated, or belongs to another model. Copy the folder again.")
        try:
            state = safetensors.torch.load(weights)
            model = cls(
                saved["classes"],
                rebuild(saved["backbone"], state, trusted=trust_code),
                saved["backbone"],
                rebuild(saved["head"], state, trusted=trust_code),
                saved["head"],
                restore_encoder(saved["inputs"], saved["preprocessing"], saved["input_shape"]),
                saved["input_shape"],
                None if saved["calibration"] is None else LabelShift.from_state_dict(saved["calibration"]),
                saved.get("train_counts"),
            )
            load_weights(model._modules().eval(), state)
            model._check()
        except InputError as error:
            raise InputError(f"Cannot load {folder / _DESCRIPTION}. {error}") from error
        except Exception as error:  # a value of the wrong type or size fails in any way
            reason = printable(" ".join(str(error).split())[:300])
            raise InputError(
                f"Cannot rebuild the model in {folder} ({type(error).__name__}: {reason}). Either "
                f"{_DESCRIPTION} was edited, or the backbone's code has changed since training. Restore it."
            ) from error
        return model

    @torch.no_grad()
    def _check(self) -> None:
        """Raise unless the parts fit each other. One made-up input finds what would else fail on a user's data."""
        count, shape = len(as_head(self.head).prior), self.input_shape
        if not _is_list(self.classes, str) or len(set(self.classes)) != count or len(self.classes) != count:
            raise ValueError("the classes do not match the head")
        if self.shift and len(self.shift.classes) != count:
            raise ValueError("the calibration does not match the classes")
        if self.shift:
            self.shift.classes = self.classes  # they may have been renamed
        counts = self.train_counts
        if counts is not None and not (_is_list(counts, int) and len(counts) == count):
            raise ValueError("the training counts do not match the classes")
        if shape is not None and not (_is_list(shape, int) and min(shape, default=1) > 0):
            raise ValueError("input_shape is no shape")
        if self.encoder.kind is None:  # a user's own loader may have given anything
            return
        with Budget(_MOST_INPUT_VALUES, MOST_TENSORS, "Its inputs' sizes are wrong or too large. Restore it."):
            example = self.encoder.from_export(self.encoder.export_examples(1, torch.Generator().manual_seed(0)))
        # Only texts have no fixed shape.
        if not example.isfinite().all() or (example.is_floating_point() and list(example.shape[1:]) != shape):
            raise ValueError("the preprocessing does not give inputs of input_shape")
        if backbone_logits(self.backbone, example).shape[1] != count:
            raise ValueError("the backbone does not match the classes")

    def _modules(self) -> nn.Module:
        return nn.ModuleDict({"backbone": self.backbone, "head": self.head})


def _is_list(value: Any, kind: type) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def find_model(directory: Path) -> Path:
    """The folder with a model's files, given that folder or the run's."""
    for folder in (directory / FOLDER, directory):
        if (folder / _DESCRIPTION).is_file():
            return folder
    if not directory.is_dir():
        raise InputError(f"There is no directory {directory}. Give the directory that rs-train printed.")
    inside = next(directory.glob(f"*/{FOLDER}/{_DESCRIPTION}"), None)
    remedy = f"Choose one of its runs, such as {inside.parents[1]}" if inside else "Check that its run has finished"
    raise InputError(f"{directory} holds no saved model. {remedy}.")
