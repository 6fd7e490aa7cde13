"""`continue_from`: a new run that starts from a finished run's model. The earlier directory is only read."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch

from rs_lightning.backbones.rebuilding import load_weights
from rs_lightning.data.encoders.base import Encoder, restore_encoder
from rs_lightning.errors import InputError
from rs_lightning.files import read_json
from rs_lightning.jobs.directory import MARKER, RUN_FORMAT, identity
from rs_lightning.jobs.finished import DESCRIPTION, WEIGHTS, has_weights
from rs_lightning.prediction.saved_model import MODEL_FORMAT, SavedModel, find_model

_NOT_SPLITTING = ("data.batches", "data.shift", "data.flip", "data.root")


class EarlierRun:
    """Its files give numbers alone. The modules come from the new run's own config, so no stored code runs."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.config = config
        self.directory = find_model(Path(config["continue_from"]).expanduser()).resolve().parent
        if not (self.directory / MARKER).exists():
            raise InputError(f"continue_from={config['continue_from']} is no run. Give a directory of rs-train's.")
        self.saved = read_json(self.directory / DESCRIPTION, MODEL_FORMAT)
        if not has_weights(self.directory):
            raise InputError(f"{self.directory / WEIGHTS} is lost or damaged. Repeat that run's command to mend it.")

    def fit_encoder(self, raw: Any) -> Encoder:
        """Stands in for a source's own, and fits nothing."""
        encoder = restore_encoder(self.saved["inputs"], self.saved["preprocessing"], self.saved["input_shape"])
        if not (encoder.kind and encoder.accepts(raw)):
            raise InputError(f"{self.directory} was trained on another kind of data. Repeat its data settings.")
        data = self.config["data"]
        no_inputs = {str(name) for name in (*(data.get("ignore") or ()), data.get("label"), data.get("split_by"))}
        if used := sorted(no_inputs & set(getattr(encoder, "names", ()))):
            raise InputError(f"The model in {self.directory} needs {used[0]!r} as an input. Repeat its data settings.")
        return encoder

    def start(self, whole: SavedModel) -> None:
        """Give the new model the earlier weights. The head's state goes on too, if it and its counts are the same."""
        if whole.classes != (classes := self.saved["classes"]):
            raise InputError(
                f"{self.directory} has the classes {classes[:20]}, and this data has {whole.classes[:20]}. To learn "
                "other classes, use backbone=retrained."
            )
        if whole.encoder.kind != self.saved["inputs"] or whole.input_shape != self.saved["input_shape"]:
            raise InputError(f"{self.directory} was trained on another kind of data. Repeat its data settings.")
        state = safetensors.torch.load_file(self.directory / WEIGHTS)
        before = read_json(self.directory / MARKER, RUN_FORMAT)["settings"]
        now = identity(self.config)
        differing = [key for key in {**before, **now} if before.get(key) != now.get(key)]
        same_head = self.saved["head"].get("prior") == whole.head_config.get("prior") and not any(
            key.split(".")[0] in ("head", "C") for key in differing
        )
        for part in ("backbone", "head") if same_head else ("backbone",):
            own = {key.removeprefix(f"{part}."): value for key, value in state.items() if key.startswith(f"{part}.")}
            try:
                load_weights(getattr(whole, part), own)
            except RuntimeError as error:
                changed = [f"{key}={before.get(key, 'null')}" for key in differing if key.startswith(part)]
                raise InputError(
                    f"The weights in {self.directory} do not fit this {part}. Repeat its settings: "
                    f"{', '.join(changed) or 'they are the same, so restore its code'}."
                ) from error
        of_data = ("data", "imbalance", "the content of data")
        if splitting := [key for key in differing if key.startswith(of_data) and key not in _NOT_SPLITTING]:
            warnings.warn(
                f"The data differs from that of {self.directory} ({splitting[0]}). If rows that it trained on are now "
                "validation or test rows, their scores are too good.",
                stacklevel=2,
            )
