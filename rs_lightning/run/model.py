"""Stage 3: the model that will be saved, not yet trained. Every mismatch with the data is found here."""

import math
import warnings
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from rs_lightning.backbones.calling import backbone_logits
from rs_lightning.backbones.sizes import check_network_size
from rs_lightning.backbones.starting import StartsFromRows, TrainingRows
from rs_lightning.config.settings import Config
from rs_lightning.config.targets import build, completed
from rs_lightning.data.source import Data
from rs_lightning.errors import InputError
from rs_lightning.numerics.random_stream import seeded
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.run.values import Examples, Pretrained, Start
from rs_lightning.training.batch_forms import without_groups
from rs_lightning.vocabulary import MOST_DENSE_CLASSES

_MANY_CLASSES = 500


def build_model(config: Config, start: Start, data: Examples) -> SavedModel:
    counts = data.counts["train"]
    if config.confusion == "dense":
        _check_confusion(len(counts))
    with seeded(config.seed):  # every head starts from the same weights
        if start.pretrained:
            backbone, backbone_config = _with_last_layer(config, start, start.pretrained, data)
        else:
            backbone, backbone_config = _new_backbone(config, data)
    if _checked_logits(backbone, data.sample, len(counts)).ndim > 2 and config.test_mixes:
        raise InputError("test_mixes draws examples by their class, and these have several labels each. Leave it out.")
    prior = data.drawn or counts
    head_config = completed(config.head.target(), num_classes=len(counts), prior=prior, iterations=config.C)
    head = build(head_config)
    model = SavedModel(data.classes, backbone, backbone_config, head, head_config, data.encoder, data.input_shape, None)
    if model.typed_head.resamples and (data.splits is None or config.data.batches != "shuffled"):
        raise InputError(
            f"{type(head).__name__} draws its own batches, so it needs a built-in source and data.batches=shuffled."
        )
    if start.earlier:
        start.earlier.give_weights(model)
    return model


def _new_backbone(config: Config, data: Examples) -> tuple[Any, dict[str, Any]]:
    shape = data.input_shape
    arguments = completed(
        config.backbone.target(),
        num_classes=len(data.classes),
        input_shape=shape,
        in_features=math.prod(shape) if shape else None,
        numbers=getattr(data.encoder, "numbers", None),
        rare=getattr(data.encoder, "rare", None),
    )
    check_network_size(arguments)
    backbone = build(arguments)
    if isinstance(backbone, StartsFromRows):
        backbone.start_from_rows(_training_rows(data.splits, config.seed) if data.splits else None)
    return backbone, arguments


def _training_rows(splits: Data, seed: int) -> TrainingRows:
    return TrainingRows(lambda indices: splits.encoder.scale(splits.train.inputs[indices]), splits.train.labels, seed)


def _with_last_layer(
    config: Config, start: Start, pretrained: Pretrained, data: Examples
) -> tuple[nn.Module, dict[str, Any]]:
    """`l2=null` asks for a cosine layer, which needs features to start from. Else the backbone has its own penalty."""
    # Each network that a run trains starts from the same weights, and a frozen body can be shared.
    body = pretrained.backbone.body
    backbone = deepcopy(pretrained.backbone, {id(body): body} if pretrained.backbone.frozen else {})
    l2 = backbone.l2
    if config.backbone.plain().get("l2", l2) is None:
        if start.earlier:
            l2 = start.earlier.saved["backbone"].get("l2", l2)
        elif backbone.frozen and data.preprocessed_by_us:
            l2 = None
    backbone.new_last_layer(len(data.classes), l2)
    return backbone, pretrained.config | {"num_classes": len(data.classes), "l2": l2}


def _check_confusion(classes: int) -> None:
    # Two splits under two priors, at three characters a count.
    cost = f"Dense confusion matrices of {classes:,} classes take {12 * classes**2 / 1e6:,.0f} MB of result.json"
    if classes > MOST_DENSE_CLASSES:
        raise InputError(f"{cost}, and their limit is {MOST_DENSE_CLASSES:,} classes. Add confusion=sparse.")
    if classes > _MANY_CLASSES:
        warnings.warn(f"{cost}. With confusion=sparse, only the cells that have examples are kept.", stacklevel=2)


def _checked_logits(backbone: Any, example: Any, classes: int) -> Tensor:
    if not isinstance(backbone, nn.Module):
        raise InputError(f"backbone._target_ must give a torch.nn.Module, and gave {type(backbone).__name__}.")
    modes = {module: module.training for module in backbone.modules()}
    try:
        with torch.no_grad():
            logits = backbone_logits(backbone.eval(), without_groups(example, backbone)[0][0])
    except (RuntimeError, TypeError, IndexError) as error:
        shape = f" of shape {('N', *example.shape[1:])}" if isinstance(example, Tensor) else ""
        raise InputError(
            f"The backbone cannot take this data's inputs{shape}: {error}. Change its input size."
        ) from error
    for module, training in modes.items():
        module.training = training
    if logits.ndim < 2 or logits.shape[1] != classes:
        width = logits.shape[1] if logits.ndim > 1 else 1
        if logits.ndim > 2 and logits.shape[-1] == classes:
            raise InputError("The backbone puts the classes last. Make it return logits.movedim(-1, 1).")
        raise InputError(
            f"The backbone gives {width} outputs per example, but the data has {classes} classes. "
            f"Set its output width to {classes}."
        )
    return logits
