"""From a plain config and the examples to the model, with every mismatch between them found before training."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor, nn

from rs_lightning.backbones.kernel import Kernel
from rs_lightning.backbones.sizes import check_network_size
from rs_lightning.backbones.tabular import Tabular
from rs_lightning.backbones.transfer import Transfer
from rs_lightning.data.source import Data
from rs_lightning.errors import InputError
from rs_lightning.heads.foreign import as_head
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.runs.examples import LOADER_KEYS, Examples
from rs_lightning.runs.features import as_features
from rs_lightning.runs.groups import learning_rate, target_config
from rs_lightning.runs.preparing import choose_landmarks, start_last_layer
from rs_lightning.targets import build, completed, locate, parameters
from rs_lightning.training.batch_forms import backbone_logits
from rs_lightning.training.classifier import Classifier
from rs_lightning.training.data_module import DataModule
from rs_lightning.training.ensemble import EnsembleClassifier, rare_repeats
from rs_lightning.vocabulary import MOST_DENSE_CLASSES

_MANY_CLASSES = 500
_SHARED_HEAD_KEYS = ("memory", "persist", "init", "gradient", "ignores")
_QUANTILE_SAMPLE = 5000


@dataclass
class Assembly:
    """What the Trainer gets. With a frozen backbone, `model` is its last layer alone and `data` holds features."""

    model: Classifier
    data_module: LightningDataModule
    data: Data | None  # None for a user's own DataModule


def whole_model(config: Mapping[str, Any], examples: Examples) -> SavedModel:
    """The model that will be saved, not yet trained or calibrated."""
    _check_confusion(config, len(examples.classes))
    backbone, backbone_config = _backbone(config, examples)
    _check_backbone(backbone, examples.sample, len(examples.classes))
    counts = examples.counts["train"]
    head_config = completed(
        target_config(config["head"], _SHARED_HEAD_KEYS), num_classes=len(counts), prior=counts, iterations=config["C"]
    )
    if head_config.get("gradient", True) is None:
        del head_config["gradient"]
    head = build(head_config)
    if as_head(head).resamples and (examples.data is None or config["data"]["batches"] != "shuffled"):
        raise InputError(
            f"{type(head).__name__} draws its own batches, so it needs a built-in source and data.batches=shuffled."
        )
    encoder, shape = examples.encoder, examples.input_shape
    return SavedModel(examples.classes, backbone, backbone_config, head, head_config, encoder, shape, shift=None)


def assemble(config: Mapping[str, Any], examples: Examples, whole: SavedModel, device: torch.device) -> Assembly:
    """The parts of `whole` that training changes, and their data."""
    scheduler = _scheduler(config)
    if examples.data is None:
        assert examples.module is not None
        model = _classifier(config, whole, whole.backbone, whole.backbone_config, scheduler)
        return Assembly(model, examples.module, None)
    loading = {key: config["data"][key] for key in LOADER_KEYS if config["data"].get(key) is not None}
    if as_head(whole.head).resamples:
        loading["batches"] = "balanced"
    if isinstance(whole.backbone, Transfer) and whole.backbone.frozen:
        data = as_features(examples.data, whole.backbone, device, loading["workers"])
        if not config.get("continue_from"):
            start_last_layer(whole.backbone, data.train, whole.head)
        # Features are computed once, so there is no augmenting them.
        loading = {"batches": loading["batches"], "workers": loading["workers"], "shift": 0, "flip": False}
        model = _classifier(config, whole, whole.backbone.last, whole.backbone.last_config(), scheduler)
    else:
        data, repeating = examples.data, {}
        if isinstance(whole.backbone, Tabular) and loading["batches"] == "shuffled":
            loading |= (repeating := {"repeats": rare_repeats(examples.counts["train"])})
        model = _classifier(config, whole, whole.backbone, whole.backbone_config, scheduler, **repeating)
    return Assembly(model, DataModule(data, config["batch_size"], seed=config["seed"], **loading), data)


def _backbone(config: Mapping[str, Any], examples: Examples) -> tuple[Any, dict[str, Any]]:
    if examples.trained:
        return examples.trained.backbone, examples.trained.config
    shape = examples.input_shape
    arguments = completed(
        target_config(config["backbone"]),
        num_classes=len(examples.classes),
        input_shape=shape,
        in_features=math.prod(shape) if shape else None,
        numbers=getattr(examples.encoder, "numbers", None),
    )
    check_network_size(arguments)
    torch.manual_seed(config["seed"])  # every head starts from the same weights
    backbone = build(arguments)
    if isinstance(backbone, Kernel):
        choose_landmarks(backbone, examples.data, config["seed"])
    if isinstance(backbone, Tabular) and (data := examples.data):
        rows = torch.randperm(len(data.train))[:_QUANTILE_SAMPLE]
        backbone.fit_inputs(data.encoder.scale(data.train.inputs[rows]), len(data.train), data.train.labels[rows])
    return backbone, arguments


def _classifier(
    config: Mapping[str, Any],
    whole: SavedModel,
    backbone: nn.Module,
    backbone_config: dict[str, Any],
    scheduler: Any,
    **options: Any,
) -> Classifier:
    model = (EnsembleClassifier if isinstance(backbone, Tabular) else Classifier)(
        backbone,
        whole.head,
        classes=whole.classes,
        optimizer=build(target_config(config["optimizer"]) | {"_partial_": True}),
        scheduler=scheduler,
        lr=learning_rate(config),
        label_smoothing=config["label_smoothing"],
        confusion=config.get("confusion") != "sparse",
        **options,
    )
    model.backbone_config = backbone_config
    return model


def _scheduler(config: Mapping[str, Any]) -> Any:
    arguments = target_config(config["scheduler"])
    if "_target_" not in arguments:
        return None
    _, *others = parameters(locate(arguments["_target_"])).values()
    for other in others:
        required = other.default is other.empty and other.kind not in (other.VAR_POSITIONAL, other.VAR_KEYWORD)
        if required and other.name not in {*arguments, "total_steps"}:
            raise InputError(f"{arguments['_target_']} needs {other.name}. Add +scheduler.{other.name}=...")
    return build(arguments | {"_partial_": True})


def _check_confusion(config: Mapping[str, Any], classes: int) -> None:
    # Two splits under two priors, at three characters a count.
    cost = f"Dense confusion matrices of {classes:,} classes take {12 * classes**2 / 1e6:,.0f} MB of result.json"
    if classes > MOST_DENSE_CLASSES and config.get("confusion") != "sparse":
        raise InputError(f"{cost}, and their limit is {MOST_DENSE_CLASSES:,} classes. Add confusion=sparse.")
    if classes > _MANY_CLASSES and config.get("confusion") is None:
        warnings.warn(f"{cost}. With confusion=sparse, only the cells that have examples are kept.", stacklevel=2)


def _check_backbone(backbone: Any, example: Any, classes: int) -> None:
    if not isinstance(backbone, nn.Module):
        raise InputError(f"backbone._target_ must give a torch.nn.Module, and gave {type(backbone).__name__}.")
    modes = {module: module.training for module in backbone.modules()}
    try:
        with torch.no_grad():
            logits = backbone_logits(backbone.eval(), example)
    except (RuntimeError, TypeError, IndexError) as error:
        shape = f" of shape {('N', *example.shape[1:])}" if isinstance(example, Tensor) else ""
        raise InputError(
            f"The backbone cannot take this data's inputs{shape}: {error}. Change its input size."
        ) from error
    for module, training in modes.items():
        module.training = training
    if logits.ndim < 2 or logits.shape[1] != classes:
        width = logits.shape[1] if logits.ndim > 1 else 1
        raise InputError(
            f"The backbone gives {width} outputs per example, but the data has {classes} classes. "
            f"Set its output width to {classes}."
        )
