"""What a stranger's description of a pretrained network may tell its library: sizes and names, and no place to read."""

import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from rs_lightning.config.targets import TRUST_REMEDY
from rs_lightning.errors import InputError

# What our pretrained backbones store: torchvision's, timm's and Hugging Face's.
_ALLOWED = {"transform_input", "image_size"} | {"name", "options"} | {"config", "width"}
# These go on to timm.create_model, which also loads files. Any may be a number, and text may only name a kind of layer.
_FOR_TIMM = {"options", "model_args", "backbone_kwargs"}
_ALLOWED_AS_TEXT = re.compile(
    r"(\w+_)?(layer|layer_cl|type|mode|norm|pool|embed|init|fmt|padding|indexing|attn|downsample|interpolation)s?"
)
_LOADS_KERNELS = ("mra", "rwkv", "sam3_video", "yoso")  # on CUDA, these run code from the hub's cache
_PLACE = re.compile(r"[/\\:]")
_one_at_a_time = threading.Lock()


def sealed(architecture: Mapping[str, Any]) -> dict[str, Any]:
    """The `architecture` of a pretrained backbone, with nothing left that names a file or another model."""
    if unknown := set(architecture) - _ALLOWED:
        raise _refusal(min(unknown))
    return _sealed(architecture, "architecture", for_timm=False)


@contextmanager
def hub_offline() -> Iterator[None]:
    """Some of transformers' defaults look a model up by themselves."""
    if find_spec("huggingface_hub") is None:
        yield
        return
    hub: Any = import_module("huggingface_hub.constants")
    with _one_at_a_time:
        before, hub.HF_HUB_OFFLINE = hub.HF_HUB_OFFLINE, True
        try:
            yield
        finally:
            hub.HF_HUB_OFFLINE = before


def _sealed(value: Any, key: str, *, for_timm: bool) -> Any:
    if isinstance(value, Mapping):
        if isinstance(value.get("backbone"), str) and value.get("model_type") != "timm_backbone":  # a hub's name
            raise _refusal("backbone")
        if value.get("model_type") in _LOADS_KERNELS:
            raise _refusal("model_type")
        settings = {k: _sealed(v, k, for_timm=for_timm or k in _FOR_TIMM) for k, v in value.items()}
        # transformers 4 loads an inner network's weights unless it is told not to.
        return settings | {"use_pretrained_backbone": False} if "model_type" in value else settings
    if isinstance(value, list | tuple):
        return type(value)(_sealed(item, key, for_timm=for_timm) for item in value)
    if value is None or isinstance(value, int | float):
        return value
    if not isinstance(value, str) or (for_timm and not _ALLOWED_AS_TEXT.fullmatch(key)):
        raise _refusal(key)
    # Honest configs have paths and addresses too, as notes of where they came from. No layer is built from those.
    return "" if _PLACE.search(value) else value


def _refusal(key: str) -> InputError:
    return InputError(f"This model's description sets {key!r}, which could name a file or a download. {TRUST_REMEDY}")
