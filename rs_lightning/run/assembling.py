"""What the Trainer gets: the parts of a model that training changes, and their batches."""

from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from rs_lightning.backbones.tabular import Tabular
from rs_lightning.backbones.transfer import Transfer
from rs_lightning.config.settings import Config, Group, Loading
from rs_lightning.config.targets import build, completed, locate, parameters
from rs_lightning.data.source import Data
from rs_lightning.errors import InputError
from rs_lightning.heads import Head
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.run.features import as_features
from rs_lightning.run.values import Examples
from rs_lightning.training.classifier import Classifier
from rs_lightning.training.data_module import DataModule
from rs_lightning.training.ensemble import EnsembleClassifier, rare_repeats

_ABSENT_CLASS_GAP = 20.0  # how far below the others a class with no examples starts


def assemble(
    config: Config, model: SavedModel, data: Examples, device: torch.device
) -> tuple[Classifier, LightningDataModule, Data | None]:
    """A frozen backbone gives its last layer alone, and splits of features.

    An ensemble repeats very rare rows, unless that would distort the mix of its groups.
    """
    options: dict[str, Any] = {
        "classes": model.classes,
        "optimizer": build(config.optimizer.target() | {"_partial_": True}),
        "scheduler": _scheduler(config.scheduler),
        "lr": config.learning_rate,
        "loss": _loss(config, data),
        "label_smoothing": config.label_smoothing,
        "ignore_index": config.ignore_index,
        "confusion": config.confusion == "dense",
    }
    backbone, backbone_config, head, splits = model.backbone, model.backbone_config, model.typed_head, data.splits
    loading: Loading = config.data
    batches, repeats = "balanced" if head.resamples else config.data.batches, None
    if splits and data.preprocessed_by_us and isinstance(backbone, Transfer) and backbone.frozen:
        splits = as_features(splits, backbone, device, loading.workers)
        if not config.continue_from:
            features = splits.train.inputs[torch.arange(len(splits.train))]
            backbone.start_last_layer(features, splits.train.labels, learned_log_mix(head))
        backbone_config = backbone.last_config()
        backbone = backbone.last
        loading = Loading()  # features are computed once, so there is no augmenting them
    in_groups = head.takes_groups and batches == "shuffled" and bool(splits and splits.train.groups is not None)
    if splits and isinstance(backbone, Tabular) and batches == "shuffled" and not in_groups:
        repeats = rare_repeats(data.counts["train"])
    kind = partial(EnsembleClassifier, repeats=repeats) if isinstance(backbone, Tabular) else Classifier
    classifier = kind(backbone, model.head, **options)
    classifier.backbone_config, classifier.train_counts = backbone_config, data.counts["train"]
    if splits is None:
        assert data.module is not None
        return classifier, data.module, None
    module = DataModule(
        splits, config.batch_size, loading, seed=config.seed, batches=batches, repeats=repeats, in_groups=in_groups
    )
    return classifier, module, splits


def learned_log_mix(head: Head) -> Tensor:
    """What a backbone's logits come to hold under this head, up to a constant."""
    nothing = torch.zeros(1, len(head.prior))
    try:
        return -head.for_prior(nothing, "uniform")[0].nan_to_num(neginf=_ABSENT_CLASS_GAP)
    except ValueError:  # a user's own head that cannot change its prior
        return nothing[0]


def _loss(config: Config, data: Examples) -> Any:
    """A class is built, and a function is the loss itself."""
    if not (config.loss and config.loss.get("_target_")):
        return None
    arguments = completed(config.loss, num_classes=len(data.classes), ignore_index=config.ignore_index)
    return build({"_partial_": not isinstance(locate(arguments["_target_"]), type)} | arguments)


def _scheduler(group: Group) -> Any:
    arguments = group.target()
    if "_target_" not in arguments:
        return None
    _, *others = parameters(locate(arguments["_target_"])).values()
    for other in others:
        required = other.default is other.empty and other.kind not in (other.VAR_POSITIONAL, other.VAR_KEYWORD)
        if required and other.name not in {*arguments, "total_steps"}:
            raise InputError(f"{arguments['_target_']} needs {other.name}. Add +scheduler.{other.name}=...")
    return build(arguments | {"_partial_": True})
