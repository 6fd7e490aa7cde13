"""A run's model as two files that need nothing else: `model.json` and `weights.safetensors`."""

import hashlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from torch import nn

from rs_lightning.backbones.calling import backbone_logits
from rs_lightning.backbones.rebuilding import load_weights, rebuild
from rs_lightning.backbones.sizes import MOST_TENSORS, Budget
from rs_lightning.data.encoders.base import Encoder, restore_encoder
from rs_lightning.data.group_means import with_means
from rs_lightning.data.groups import GroupUse
from rs_lightning.display.terminal import printable
from rs_lightning.errors import InputError
from rs_lightning.heads import Head
from rs_lightning.heads.calibrated import CalibratedHead, Correction
from rs_lightning.heads.foreign import as_head
from rs_lightning.shift.label_shift import LabelShift
from rs_lightning.stored.files import json_text, read_json, replacing_all
from rs_lightning.stored.migrations.models import current_model
from rs_lightning.vocabulary import NAMED_PRIORS

MODEL_FORMAT = 3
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
    groups: GroupUse | None = None
    default_prior: str | list[float] = "trained"  # the mix to decide under, where a call names none
    correction: Correction | None = None

    @property
    def typed_head(self) -> Head:
        """`head` as it predicts: with its correction, and all of a `Head`'s members whatever module it is."""
        head = as_head(self.head)
        return CalibratedHead(head, self.correction) if self.correction else head

    @property
    def uses_groups(self) -> bool:
        """Whether a row's answer depends on the other rows of its group."""
        return self.typed_head.takes_groups or bool(self.groups and self.groups.means)

    def in_average_group(self, batch: Any) -> Any:
        """The backbone's input for trying it out. Standardised columns have means of 0."""
        if not (self.groups and self.groups.means):
            return batch
        return with_means(batch, batch.new_zeros(len(batch), getattr(self.encoder, "numbers", 0)))

    def save(self, run_directory: Path) -> None:
        self.save_in(run_directory / FOLDER)

    def save_in(self, folder: Path) -> None:
        # Copies, since safetensors refuses tied weights and views.
        state = {name: value.cpu().contiguous().clone() for name, value in self._modules().state_dict().items()}
        weights = safetensors.torch.save(state)
        description = {
            "format": MODEL_FORMAT,
            "classes": self.classes,
            "train_counts": self.train_counts,
            "prior": self.typed_head.training_mix.tolist(),
            "default_prior": self.default_prior,
            "backbone": self.backbone_config,
            "head": self.head_config,
            "input_shape": self.input_shape,
            "weights_sha256": hashlib.sha256(weights).hexdigest(),
            "correction": self.correction and asdict(self.correction),
            "calibration": self.shift and self.shift.state_dict(),
            "groups": self.groups and asdict(self.groups),
            "inputs": self.encoder.kind,
            "preprocessing": self.encoder.state(),
        }
        with replacing_all(folder / _WEIGHTS, folder / _DESCRIPTION) as scratches:
            for scratch, content in zip(scratches, (weights, json_text(description).encode()), strict=True):
                scratch.write_bytes(content)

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
            saved, state = current_model(saved), safetensors.torch.load(weights)
            model = cls(
                saved["classes"],
                rebuild(saved["backbone"], state, trusted=trust_code),
                saved["backbone"],
                rebuild(saved["head"], state, trusted=trust_code),
                saved["head"],
                restore_encoder(saved["inputs"], saved["preprocessing"], saved["input_shape"]),
                saved["input_shape"],
                None if saved["calibration"] is None else LabelShift.from_state_dict(saved["calibration"]),
                saved["train_counts"],
                saved["groups"] and GroupUse(**saved["groups"]),
                saved["default_prior"],
                saved["correction"] and Correction(**saved["correction"]),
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
        count, shape = len(self.typed_head.prior), self.input_shape
        if not _is_list(self.classes, str) or len(set(self.classes)) != count or len(self.classes) != count:
            raise ValueError("the classes do not match the head")
        if self.shift and len(self.shift.classes) != count:
            raise ValueError("the calibration does not match the classes")
        if self.shift:
            self.shift.classes = self.classes  # they may have been renamed
        counts = self.train_counts
        if counts is not None and not (_is_list(counts, int) and len(counts) == count):
            raise ValueError("the training counts do not match the classes")
        if self.default_prior not in NAMED_PRIORS and not _is_list(self.default_prior, float):
            raise ValueError("default_prior is no class mix")
        if shape is not None and not (_is_list(shape, int) and min(shape, default=1) > 0):
            raise ValueError("input_shape is no shape")
        if self.encoder.kind is None:  # a user's own loader may have given anything
            return
        with Budget(_MOST_INPUT_VALUES, MOST_TENSORS, "Its inputs' sizes are wrong or too large. Restore it."):
            example = self.encoder.from_export(self.encoder.export_examples(1, torch.Generator().manual_seed(0)))
        # Only texts have no fixed shape.
        if not example.isfinite().all() or (example.is_floating_point() and list(example.shape[1:]) != shape):
            raise ValueError("the preprocessing does not give inputs of input_shape")
        if backbone_logits(self.backbone, self.in_average_group(example)).shape[1] != count:
            raise ValueError("the backbone does not match the classes")

    def _modules(self) -> nn.Module:
        return nn.ModuleDict({"backbone": self.backbone, "head": self.head})


def _is_list(value: Any, kind: type) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def folder_to_save_in(directory: Path) -> Path:
    """The one that `find_model` would read. It may hold a model that was saved on its own, and no other."""
    from rs_lightning.stored.directory import MARKER  # it loads the settings, which predicting does without

    holds_one = (directory / _DESCRIPTION).is_file() and not (directory / FOLDER / _DESCRIPTION).is_file()
    folder = directory if holds_one else directory / FOLDER
    if (folder.resolve().parent / MARKER).exists():
        raise InputError(f"{directory} holds a run's model, which this would replace. Choose another directory.")
    description, weights = folder / _DESCRIPTION, folder / _WEIGHTS
    ours = description.is_file() and b'"weights_sha256"' in description.read_bytes()
    if (description.exists() or weights.exists()) and not ours:
        raise InputError(f"{folder} holds a model that rs_lightning did not write. Choose another directory.")
    return folder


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
