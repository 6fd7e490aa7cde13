"""Image models from torchvision and timm, by name and with their own preprocessing."""

import json
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import nn

from rs_lightning.backbones.transfer import Transfer, remove_last_layer
from rs_lightning.data.encoders.image import ImageEncoder
from rs_lightning.errors import InputError, require, suggestion


@contextmanager
def fetching(model: str, remedy: str) -> Iterator[None]:
    """The hubs' clients raise many kinds of error for a wrong name or a missing connection."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        raise InputError(f"Cannot load the model {model!r}: {reason}. {remedy}") from error


def check_size(image_size: int | None) -> None:
    if image_size is not None and not (isinstance(image_size, int) and 0 < image_size <= 4096):
        raise InputError(f"backbone.image_size must be a number of pixels up to 4,096, or null, got {image_size!r}.")


class Torchvision(Transfer):
    """A torchvision classification model, such as "resnet18". `weights` names its weights; None gives random ones."""

    def __init__(
        self,
        model: str,
        num_classes: int,
        *,
        weights: str | None = "DEFAULT",
        image_size: int | None = None,
        frozen: bool = True,
        l2: float | None = 3e-3,
        architecture: dict[str, Any] | None = None,
    ) -> None:
        from torchvision import models

        check_size(image_size)
        known = models.list_models(models)
        if model not in known:
            raise InputError(f"torchvision has no classification model {model!r}.{suggestion(str(model), known)}")
        choices: Any = models.get_model_weights(model)
        if (weights or "DEFAULT") not in choices.__members__:
            raise InputError(f"{model} has no weights {weights!r}. Choose from: {', '.join(choices.__members__)}.")
        chosen = choices[weights or "DEFAULT"]
        remedy = f"Check the connection, or put {chosen.url} in $TORCH_HOME/hub/checkpoints."
        with fetching(model, remedy), warnings.catch_warnings(action="ignore", category=FutureWarning):
            # Weights can change how a model is built, and the saved model has to be built the same way.
            fetched = chosen if weights and architecture is None else None
            body: Any = models.get_model(model, weights=fetched, **architecture or {})
        settings = {name: getattr(body, name) for name in ("transform_input", "image_size") if hasattr(body, name)}
        if image_size not in (None, settings.get("image_size", image_size)):
            raise InputError(f"{model} takes images of {body.image_size} pixels only. Set backbone.image_size=null.")
        if getattr(body, "aux_logits", False):
            body.aux_logits, body.AuxLogits, body.aux1, body.aux2 = False, None, None, None
        if isinstance(body, models.SqueezeNet):  # the one family whose classifier is a convolution
            width, body.classifier = body.classifier[1].in_channels, nn.AdaptiveAvgPool2d(1)
        else:
            width = remove_last_layer(body)
        super().__init__(body, width, num_classes, frozen=frozen, l2=l2)
        self.architecture = settings
        steps = chosen.transforms()
        self._encoder = ImageEncoder(
            steps.crop_size * 2, steps.resize_size, steps.interpolation.value, steps.mean, steps.std
        ).at_size(image_size)

    def fit_encoder(self, raw: Any) -> ImageEncoder:
        return self._encoder.for_data(raw)


class Timm(Transfer):
    """A timm model: a name such as "resnet18.a1_in1k", or "hf-hub:OWNER/NAME", or "local-dir:FOLDER"."""

    def __init__(
        self,
        model: str,
        num_classes: int,
        *,
        pretrained: bool = True,
        image_size: int | None = None,
        frozen: bool = True,
        l2: float | None = 3e-3,
        architecture: dict[str, Any] | None = None,
    ) -> None:
        timm = require("timm", "timm")
        check_size(image_size)
        if architecture is None:
            architecture = _timm_architecture(timm, str(model), image_size)
        else:
            model, pretrained = architecture["name"], False
            if not timm.is_model(model):
                raise InputError(f"This release of timm has no model {model!r}. Upgrade timm.")
        with fetching(model, "Check the name and the connection."):
            # An empty checkpoint_path keeps a saved architecture from naming a file to unpickle.
            body = timm.create_model(model, pretrained=pretrained, checkpoint_path="", **architecture["options"])
        width = getattr(body, "head_hidden_size", body.num_features)
        super().__init__(body, width, num_classes, frozen=frozen, l2=l2)
        self.architecture, self._image_size = architecture, image_size

    def fit_encoder(self, raw: Any) -> ImageEncoder:
        steps = require("timm", "timm").data.resolve_model_data_config(self.body)
        size = list(steps["input_size"][1:])
        resize = [math.floor(side / steps["crop_pct"]) for side in size]
        resize = resize[:1] if steps["crop_mode"] != "squash" and size[0] == size[1] else resize
        encoder = ImageEncoder(size, resize, steps["interpolation"], list(steps["mean"]), list(steps["std"]))
        return encoder.at_size(self._image_size).for_data(raw)


def _timm_architecture(timm: Any, model: str, image_size: int | None) -> dict[str, Any]:
    source, name = timm.models.parse_model_name(model)
    if source:
        with fetching(model, "Check the name and the connection."):
            read = _local_config if source == "local-dir" else timm.models.load_model_config_from_hf
            facts, name, options = read(name)
    else:
        if not timm.is_model(name):
            raise InputError(f"timm has no model {model!r}.{suggestion(name.partition('.')[0], timm.list_models())}")
        with fetching(model, "timm.list_pretrained() gives the names."):
            found = timm.models.get_pretrained_cfg(name)
            facts, name, options = found.to_dict() if found else {}, name.partition(".")[0], {}
    if facts.get("fixed_input_size"):
        options["img_size"] = image_size or options.get("img_size") or list(facts["input_size"][1:])
    return {"name": name, "options": options | {"num_classes": 0}}


def _local_config(folder: str) -> tuple[dict[str, Any], str, dict[str, Any]]:
    """As `load_model_config_from_hf`, whose counterpart for a folder is private to timm."""
    config = json.loads(Path(folder, "config.json").read_bytes())
    facts, options = config.get("pretrained_cfg", config), config.get("model_args") or {}
    return facts, config["architecture"], options
