"""Backbones that need more than their config: a trained one's own preprocessing, or a kernel's landmarks."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from rs_lightning.backbones.cosine import Cosine
from rs_lightning.backbones.kernel import Kernel
from rs_lightning.backbones.transfer import Retrained, Transfer
from rs_lightning.data.encoders import Encoder
from rs_lightning.data.source import Data, Split
from rs_lightning.errors import InputError
from rs_lightning.heads.foreign import as_head
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.runs.continuing import EarlierRun
from rs_lightning.runs.groups import learning_rate, target_config
from rs_lightning.targets import build, completed, locate

_HIGHEST_FINE_TUNING_RATE = 1e-3
_ABSENT_CLASS_GAP = 20.0  # how far below the others a class with no examples starts
_VARIANCE_SAMPLE = 5000


@dataclass
class Trained:
    """`config` rebuilds the backbone from a saved model alone."""

    backbone: Transfer
    config: dict[str, Any]
    fit_encoder: Callable[[Any], Encoder] | None


def load_trained(settings: Mapping[str, Any], num_classes: int, *, own_data: bool = False) -> Trained | None:
    """The backbone, if it is pretrained or from an earlier run. These come before the splits, which they encode."""
    arguments, lr = target_config(settings["backbone"]), learning_rate(settings)
    torch.manual_seed(settings["seed"])
    kind = locate(arguments.get("_target_"))
    if not (isinstance(kind, type) and issubclass(kind, Transfer)):
        return None
    config = completed(arguments, num_classes=num_classes)
    if config.get("l2", 0) is None:
        del config["l2"]
        config |= _default_last_layer(settings, has_features=config.get("frozen", True) and not own_data)
    if kind is Retrained:
        run = Path(str(config.pop("run"))).expanduser()
        earlier = SavedModel.load(run, trust_code=config.pop("trust_code") is True)
        backbone = build(config | {"network": earlier.backbone})
        config["network"] = earlier.backbone_config
        fit_encoder = partial(_same_kind, earlier.encoder, run) if earlier.encoder.kind else None
    else:
        backbone = build(config)
        config["architecture"] = backbone.architecture
        fit_encoder = backbone.fit_encoder
    if not backbone.frozen and lr > _HIGHEST_FINE_TUNING_RATE:
        warnings.warn(f"lr={lr} may erase what the backbone has learned. Try lr=1e-4, or 2e-5 for text.", stacklevel=2)
    return Trained(backbone, config, fit_encoder)


def _default_last_layer(settings: Mapping[str, Any], *, has_features: bool) -> dict[str, Any]:
    """A cosine layer needs features to start from. Without `l2`, a backbone has its own logistic regression."""
    if settings.get("continue_from"):
        return {key: value for key, value in EarlierRun(settings).saved["backbone"].items() if key == "l2"}
    return {"l2": None} if has_features else {}


@torch.no_grad()
def start_last_layer(backbone: Transfer, features: Split, head: nn.Module) -> None:
    """Start a cosine layer at the class means, and with the bias that this head would otherwise have to learn.

    A cosine is bounded and a bias moves slowly, so a softmax head could not learn a steep class mix by itself.
    """
    if not isinstance(last := backbone.last, Cosine):
        return
    last.start_from_means(features.inputs[torch.arange(len(features))], features.labels)
    with suppress(ValueError):  # a user's own head that cannot change its prior
        correction = as_head(head).for_prior(torch.zeros(1, backbone.num_classes), "uniform")[0]
        last.bias.copy_(-correction.nan_to_num(neginf=_ABSENT_CLASS_GAP))


def choose_landmarks(backbone: Kernel, data: Data | None, seed: int) -> None:
    """The classes take turns, since a plain random draw would leave the rare ones without a landmark."""
    if data is None:
        raise InputError("backbone=kernel draws landmarks from one of the built-in sources. Try data=arrays.")
    shuffled = np.random.default_rng(seed).permutation(len(data.train))
    labels = data.train.labels.numpy()[shuffled]
    by_class = labels.argsort(kind="stable")
    turn = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    chosen = shuffled[by_class[turn.argsort(kind="stable")[: backbone.landmarks]]]
    points, typical = (
        data.encoder.scale(data.train.inputs[torch.from_numpy(rows)]) for rows in (chosen, shuffled[:_VARIANCE_SAMPLE])
    )
    backbone.set_landmarks(points, variance=float(typical.var(correction=0)))


def _same_kind(encoder: Encoder, run: Path, raw: Any) -> Encoder:
    if not encoder.accepts(raw):
        raise InputError(f"The model in {run} was trained on another kind of data. Use it with data={encoder.source}.")
    return encoder
