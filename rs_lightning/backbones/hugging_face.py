"""Text and image models from Hugging Face, by name and with their own preprocessing."""

import inspect
import json
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rs_lightning.backbones.pretrained import check_size, fetching
from rs_lightning.backbones.transfer import Transfer
from rs_lightning.data.encoders.image import ImageEncoder
from rs_lightning.data.encoders.text import PADDING, TextEncoder, Texts
from rs_lightning.errors import InputError, require

_REMEDY = "Check the name and the connection, or give the path of a folder that holds the model."
_FLOAT = "__float__"


class HuggingFace(Transfer):
    """A text or image model from the Hugging Face hub or a folder. Code that comes with a model is never run.

    A text's features are the mean over its first `max_length` tokens. `prefix` goes before every text, as e5 expects.
    """

    def __init__(
        self,
        model: str,
        num_classes: int,
        *,
        max_length: int = 256,
        prefix: str | None = None,
        image_size: int | None = None,
        frozen: bool = True,
        l2: float | None = 1e-3,
        architecture: dict[str, Any] | None = None,
    ) -> None:
        transformers = require("transformers", "transformers")
        check_size(image_size)
        if not isinstance(max_length, int) or max_length < 3:
            raise InputError(f"backbone.max_length must be a number of tokens, 3 or more, got {max_length!r}.")
        if not isinstance(prefix, str | None):
            raise InputError(f"""backbone.prefix must be text, as in "backbone.prefix='query: '", got {prefix!r}.""")
        with fetching(model, _REMEDY):
            if architecture is None:
                network = transformers.AutoModel.from_pretrained(model, trust_remote_code=False)
                settings = json.loads(network.config.to_json_string(use_diff=False), parse_constant=_tagged)
            else:
                config = transformers.AutoConfig.for_model(**_untagged(_without_code(architecture["config"])))
                network = transformers.AutoModel.from_config(config, trust_remote_code=False)
        body = _features(network.float(), model, resized=image_size is not None).eval()
        self._model, self._max_length, self._prefix = model, max_length, prefix
        if architecture is None:
            self._images = _image_encoder(model).at_size(image_size) if isinstance(body, _ImageFeatures) else None
            example = torch.zeros(1, 3, *self._images.size) if self._images else torch.zeros(1, 2, dtype=torch.int64)
            with torch.no_grad():
                architecture = {"config": _without_code(settings), "width": body(example).shape[1]}
        super().__init__(body, architecture["width"], num_classes, frozen=frozen, l2=l2)
        self.architecture = architecture

    def fit_encoder(self, raw: Any) -> ImageEncoder | TextEncoder:
        if self._images:
            return self._images.for_data(raw)
        if not isinstance(raw, Texts):
            raise InputError(f"{self._model} takes text. Use it with data=text, or choose an image model.")
        with fetching(self._model, "Check the connection, or save the tokenizer beside the model."):
            tokenizer = require("transformers", "transformers").AutoTokenizer.from_pretrained(
                self._model, trust_remote_code=False
            )
            saved = tokenizer.backend_tokenizer.to_str()
        # Where the tokenizer's files are missing, transformers makes one that knows no words.
        if len(tokenizer) < self.architecture["config"].get("vocab_size", 0) / 2:
            raise InputError(f"{self._model} has no tokenizer that fits it. Save the tokenizer beside the model.")
        length = min(self._max_length, tokenizer.model_max_length)
        if positions := self.architecture["config"].get("max_position_embeddings"):
            length = min(length, positions - _first_position(self.body))
        return TextEncoder(raw.column, length, saved, prefix=self._prefix or "", layout=raw.layout)


class _TextFeatures(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, ids: Tensor) -> Tensor:
        if not torch.compiler.is_compiling():  # a graph cannot have a length that depends on the values
            ids = ids[:, : max(1, int((ids != PADDING).sum(1).max()))]
        mask = (ids != PADDING).long()
        tokens = self.network(input_ids=ids.clamp(min=0), attention_mask=mask).last_hidden_state
        return (tokens * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)


class _ImageFeatures(nn.Module):
    def __init__(self, network: Any, resized: bool) -> None:
        super().__init__()
        self.network = network
        stretch = resized and "interpolate_pos_encoding" in inspect.signature(network.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if stretch else {}
        # A masked autoencoder shuffles an image's patches by `noise` and hides most of them, even in eval mode.
        self.shuffles = network.config.model_type == "vit_mae"
        if self.shuffles:
            network.config.mask_ratio = 0.0

    def forward(self, images: Tensor) -> Tensor:
        options: dict[str, Any] = dict(self.options)
        if self.shuffles:
            rows, columns = (side // self.network.config.patch_size for side in images.shape[2:])
            options["noise"] = torch.arange(rows * columns, device=images.device).expand(images.shape[0], -1)
        output = self.network(pixel_values=images, **options)
        if output.get("pooler_output") is not None:
            return output.pooler_output.flatten(1)
        states = output.last_hidden_state
        return states.mean((2, 3)) if states.ndim == 4 else states[:, 0]


def _features(network: Any, model: str, *, resized: bool) -> nn.Module:
    network = getattr(network, "vision_model", network)
    if getattr(network.config, "is_encoder_decoder", False):
        network = network.get_encoder()
    if hasattr(getattr(network, "pooler", None), "dense"):
        network.pooler = None  # BERT's and ViT's is untrained in many checkpoints
    takes = inspect.signature(network.forward).parameters
    if "input_ids" in takes:
        return _TextFeatures(network)
    if "pixel_values" in takes:
        return _ImageFeatures(network, resized)
    raise InputError(f"{model} takes neither text nor images. Choose a text or image encoder.")


def _first_position(body: nn.Module) -> int:
    """RoBERTa and its kin number their tokens from after a position that they keep for padding."""
    tables = (layer for name, layer in body.named_modules() if name.endswith(".position_embeddings"))
    padding = getattr(next(tables, None), "padding_idx", None)
    return 0 if padding is None else padding + 1


def _tagged(constant: str) -> dict[str, str]:
    """Infinity or NaN, which strict JSON lacks, as transformers 5 writes it."""
    return {_FLOAT: constant}


def _untagged(settings: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(settings), object_hook=lambda part: float(part[_FLOAT]) if _FLOAT in part else part)


def _without_code(settings: Any) -> Any:
    """Leave out the settings through which transformers can be made to fetch and run code."""
    if not isinstance(settings, dict):
        return settings
    return {
        key: _without_code(value)
        for key, value in settings.items()
        if key == _FLOAT
        or not (key.startswith("_") or "implementation" in key or key in ("auto_map", "quantization_config"))
    }


def _image_encoder(model: str) -> ImageEncoder:
    """The processor's steps as ours, so that the saved model needs nothing from the hub."""
    from PIL import Image

    with fetching(model, _REMEDY):
        transformers = require("transformers", "transformers")
        processor = transformers.AutoImageProcessor.from_pretrained(model, trust_remote_code=False)
    steps = processor.to_dict()
    if not steps.get("size"):
        raise InputError(
            f"The image processor of {model} states no size. If it is one of timm's models, use backbone=timm with "
            "backbone.model=hf-hub:OWNER/NAME or local-dir:FOLDER."
        )
    sample = Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8))
    sample = sample.resize((400, 300), Image.Resampling.BILINEAR)
    theirs = processor(sample, return_tensors="pt")["pixel_values"]
    size = list(theirs.shape[-2:])
    if shortest := steps["size"].get("shortest_edge"):
        crops = steps.get("crop_pct") and shortest < 384  # ConvNeXt's rule
        resize = [int(shortest / steps["crop_pct"])] if crops else [shortest] if steps.get("do_center_crop") else size
    else:
        resize = [steps["size"].get("height") or size[0], steps["size"].get("width") or size[1]]
    normalized = steps.get("do_normalize")
    mean, deviation = (steps["image_mean"], steps["image_std"]) if normalized else ([0.0] * 3, [1.0] * 3)
    interpolation = Image.Resampling(steps.get("resample", 2)).name.lower()
    encoder = ImageEncoder(size, resize, interpolation, list(mean), list(deviation))
    if (encoder.scale(torch.tensor(encoder.pixels(sample))) - theirs).abs().mean() > 0.05:
        warnings.warn(
            f"{model} has preprocessing beyond resizing, cropping and standardising, which is left out. "
            "Its features may be poorer for it.",
            stacklevel=2,
        )
    return encoder
