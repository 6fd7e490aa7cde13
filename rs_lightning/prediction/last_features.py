"""A backbone's features, which stand in for a table's columns when an estimate is checked."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from torch import Tensor, nn

from rs_lightning.backbones.transfer import Transfer

_MOST_FEATURES = 128


def _last_layer(backbone: nn.Module) -> nn.Module | None:
    if isinstance(backbone, Transfer):
        return backbone.last
    return next((layer for layer in reversed(list(backbone.modules())) if isinstance(layer, nn.Linear)), None)


@contextmanager
def recorded_features(backbone: nn.Module) -> Iterator[list[Tensor]]:
    """A list that holds the last layer's latest input in this thread, or an even spread of its columns, on the CPU."""
    seen: list[Tensor] = []
    thread = threading.get_ident()

    def record(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if threading.get_ident() != thread:  # a hook sees every thread's calls
            return
        if inputs[0].ndim == 3:  # a row for each token, so their number would vary
            return
        features = inputs[0].reshape(len(inputs[0]), -1)
        seen[:] = [features[:, :: math.ceil(features.shape[1] / _MOST_FEATURES)].cpu().float()]

    layer = _last_layer(backbone)
    with layer.register_forward_pre_hook(record) if layer is not None else nullcontext():
        yield seen
