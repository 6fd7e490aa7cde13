"""From a plain config to the data and the model, with every mismatch between them found before training."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from lightning.pytorch import LightningDataModule, Trainer
from torch import Tensor, nn

from rs_lightning.backbones.kernel import Kernel
from rs_lightning.backbones.transfer import Transfer
from rs_lightning.data.source import Data, Source
from rs_lightning.data.splits import SplitPlan, split_source
from rs_lightning.errors import InputError
from rs_lightning.runs.features import as_features
from rs_lightning.runs.own_data import survey
from rs_lightning.runs.preparing import Trained, choose_landmarks, load_trained
from rs_lightning.runs.saved_model import SavedModel
from rs_lightning.runs.settings import RESPONSIBLE_OPTIONS
from rs_lightning.targets import build, completed, locate, parameters
from rs_lightning.training.batch_forms import backbone_logits
from rs_lightning.training.classifier import Classifier
from rs_lightning.training.data_module import DataModule

_PLAN_KEYS = tuple(field.name for field in fields(SplitPlan))
_LOADER_KEYS = ("batches", "shift", "flip", "workers")


@dataclass
class Assembly:
    """With a frozen backbone, `model` is its last layer alone and `data` holds features. `whole` is what is saved."""

    model: Classifier
    whole: SavedModel
    data_module: LightningDataModule
    data: Data | None  # None for a user's own DataModule
    counts: dict[str, list[int]]  # per split


def assemble(
    config: Mapping[str, Any],
    trainer: Trainer,
    announce: Callable[[list[str], dict[str, list[int]], Any], None],
) -> Assembly:
    """`announce` is called as soon as the splits are known, since a frozen backbone's features can take minutes."""
    torch.manual_seed(config["data_seed"])
    source = _source(config, trainer.num_devices * trainer.num_nodes)
    lr = config["optimizer"].get("lr", config["lr"])
    data = None
    if isinstance(source, Source):
        plan = SplitPlan(**{key: config["data"][key] for key in _PLAN_KEYS})
        trained = _trained(config, len({str(name) for name in plan.keep_classes or source.classes}), lr)
        if trained and trained.fit_encoder:
            source = replace(source, fit_encoder=trained.fit_encoder)
        data = split_source(source, plan, config["imbalance"], config["data_seed"])
        classes, example = data.classes, data.encoder.scale(data.train.rows[torch.tensor([0, len(data.train) - 1])])
        splits = {"train": data.train, "val": data.val, "test": data.test}
        counts = {name: split.labels.bincount(minlength=len(classes)).tolist() for name, split in splits.items()}
    else:
        source.trainer = trainer
        classes, counts, example = survey(source, config)
        trained = _trained(config, len(classes), lr)
    encoder = data and data.encoder
    announce(classes, counts, encoder)

    input_shape = list(example.shape[1:]) if isinstance(example, Tensor) else None
    backbone, backbone_config = (trained.backbone, trained.config) if trained else _new(config, classes, input_shape)
    if isinstance(backbone, Kernel):
        choose_landmarks(backbone, data, config["seed"])
    _check_backbone(backbone, example, len(classes))
    head_config = _head_config(config, counts["train"])
    head = build(head_config)
    whole = SavedModel(classes, backbone, backbone_config, head, head_config, encoder, input_shape, shift=None)

    loading = {key: config["data"][key] for key in _LOADER_KEYS}
    if data and isinstance(backbone, Transfer) and backbone.frozen:
        data = as_features(data, backbone, trainer.strategy.root_device, loading["workers"])
        loading |= {"shift": 0, "flip": False}  # features are computed once, so there is no augmenting them
        sizes = {"input_shape": [backbone.width], "num_classes": len(classes), "l2": backbone.last.l2}
        backbone, backbone_config = backbone.last, {"_target_": "rs_lightning.backbones.Linear", **sizes}
    if config["head"]["name"] == "resampled":
        loading["batches"] = "balanced"
    module = DataModule(data, config["batch_size"], seed=config["seed"], **loading) if data else source

    scheduler = _arguments(config["scheduler"]) | {"_partial_": True}
    if "_target_" in scheduler:
        _check_scheduler(scheduler)
    model = Classifier(
        backbone,
        head,
        classes=classes,
        optimizer=build(_arguments(config["optimizer"]) | {"_partial_": True}),
        scheduler=build(scheduler) if "_target_" in scheduler else None,
        lr=lr,
        label_smoothing=config["label_smoothing"],
    )
    model.backbone_config = backbone_config
    return Assembly(model, whole, module, data, counts)


def _arguments(group: Mapping[str, Any], shared: tuple[str, ...] = ()) -> dict[str, Any]:
    """A group as a `_target_` config. The keys that all of the group's options share go only to a target that asks."""
    accepted = parameters(locate(group.get("_target_"))) if shared else {}
    return {key: value for key, value in group.items() if key != "name" and (key not in shared or key in accepted)}


def _source(config: Mapping[str, Any], world_size: int) -> Any:
    arguments = _arguments(config["data"], (*_PLAN_KEYS, *_LOADER_KEYS))
    per_rank = max(1, config["batch_size"] // world_size)
    source = build(completed(arguments, seed=config["data_seed"], batch_size=per_rank))
    if not isinstance(source, Source | LightningDataModule):
        raise InputError(f"data._target_ must give a LightningDataModule, and gave {type(source).__name__}.")
    return source


def _trained(config: Mapping[str, Any], num_classes: int, lr: float) -> Trained | None:
    torch.manual_seed(config["seed"])
    return load_trained(_arguments(config["backbone"]), num_classes, lr)


def _new(config: Mapping[str, Any], classes: list[str], input_shape: list[int] | None) -> tuple[Any, dict[str, Any]]:
    in_features = math.prod(input_shape) if input_shape else None
    arguments = completed(
        _arguments(config["backbone"]), num_classes=len(classes), input_shape=input_shape, in_features=in_features
    )
    torch.manual_seed(config["seed"])  # every head starts from the same weights
    return build(arguments), arguments


def _head_config(config: Mapping[str, Any], counts: list[int]) -> dict[str, Any]:
    arguments = _arguments(config["head"], RESPONSIBLE_OPTIONS)
    return completed(arguments, num_classes=len(counts), prior=counts, iterations=config["C"])


def _check_scheduler(config: Mapping[str, Any]) -> None:
    _, *others = parameters(locate(config["_target_"])).values()
    for other in others:
        required = other.default is other.empty and other.kind not in (other.VAR_POSITIONAL, other.VAR_KEYWORD)
        if required and other.name not in {*config, "total_steps"}:
            raise InputError(f"{config['_target_']} needs {other.name}. Add +scheduler.{other.name}=...")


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
