"""`continue_from`: the finished run that a new one starts from. Its directory is only read."""

from pathlib import Path
from typing import Any

import safetensors.torch

from rs_lightning.backbones.rebuilding import load_weights
from rs_lightning.config.identity import differences, identity
from rs_lightning.config.settings import Config
from rs_lightning.data.encoders.base import Encoder, restore_encoder
from rs_lightning.errors import InputError
from rs_lightning.prediction.saved_model import MODEL_FORMAT, SavedModel, find_model
from rs_lightning.stored.directory import MARKER, stored_identity
from rs_lightning.stored.files import read_json
from rs_lightning.stored.finished import DESCRIPTION, WEIGHTS, read_progress


class EarlierRun:
    """Its files give numbers alone. The modules come from the new run's own config, so no stored code runs."""

    def __init__(self, config: Config, given: Path) -> None:
        self.directory = find_model(given.expanduser()).resolve().parent
        if not (self.directory / MARKER).exists():
            raise InputError(f"continue_from={given} is no run. Give a directory of rs-train's.")
        self.saved = read_json(self.directory / DESCRIPTION, MODEL_FORMAT)
        if not read_progress(self.directory).has_weights:
            raise InputError(f"{self.directory / WEIGHTS} is lost or damaged. Repeat that run's command to mend it.")
        self.data = config.data.plain()
        self.differing = differences(stored_identity(self.directory), identity(config))

    def fit_encoder(self, raw: Any) -> Encoder:
        """Stands in for a source's own, and fits nothing."""
        encoder = restore_encoder(self.saved["inputs"], self.saved["preprocessing"], self.saved["input_shape"])
        if not (encoder.kind and encoder.accepts(raw)):
            raise self._other_kind()
        data = self.data
        no_inputs = {str(name) for name in (*data.get("ignore", ()), data.get("label"), data.get("split_by"))}
        if used := sorted(no_inputs & set(getattr(encoder, "names", ()))):
            raise InputError(f"The model in {self.directory} needs {used[0]!r} as an input. Repeat its data settings.")
        return encoder

    def give_weights(self, model: SavedModel) -> None:
        """The head's state goes on too, if the head and its counts are the same."""
        if model.classes != (classes := self.saved["classes"]):
            raise InputError(
                f"{self.directory} has the classes {classes[:20]}, and this data has {model.classes[:20]}. To learn "
                "other classes, use backbone=retrained."
            )
        if model.encoder.kind != self.saved["inputs"] or model.input_shape != self.saved["input_shape"]:
            raise self._other_kind()
        state = safetensors.torch.load_file(self.directory / WEIGHTS)
        same_head = self.saved["head"].get("prior") == model.head_config.get("prior") and not any(
            key.split(".")[0] in ("head", "C") for key in self.differing
        )
        for part in ("backbone", "head") if same_head else ("backbone",):
            own = {key.removeprefix(f"{part}."): value for key, value in state.items() if key.startswith(f"{part}.")}
            try:
                load_weights(getattr(model, part), own)
            except RuntimeError as error:
                changed = [f"{key}={there}" for key, (there, _) in self.differing.items() if key.startswith(part)]
                remedy = ", ".join(changed).replace("=None", "=null") or "they are the same, so restore its code"
                raise InputError(
                    f"The weights in {self.directory} do not fit this {part}. Repeat its settings: {remedy}."
                ) from error

    def _other_kind(self) -> InputError:
        return InputError(f"{self.directory} was trained on another kind of data. Repeat its data settings.")
