"""A run's examples: a built-in source cut into splits, or a user's own DataModule."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from rs_lightning.data.encoders import Encoder, TensorEncoder
from rs_lightning.data.source import Data, Source
from rs_lightning.data.splits import SplitPlan, split_source
from rs_lightning.errors import InputError
from rs_lightning.jobs.cluster import rank_count
from rs_lightning.jobs.settings import Job
from rs_lightning.runs.continuing import EarlierRun
from rs_lightning.runs.groups import target_config
from rs_lightning.runs.out_of_fold import fold_count, with_folds
from rs_lightning.runs.own_data import survey
from rs_lightning.runs.preparing import Trained, load_trained
from rs_lightning.runs.trainer import make_trainer
from rs_lightning.targets import build, completed

LOADER_KEYS = ("batches", "shift", "flip", "mixup", "cutmix", "workers")
_PLAN_KEYS = tuple(field.name for field in fields(SplitPlan))
_SPLIT_KEYS = ("split_by", "split_time", "folds", "fold")


@dataclass
class Examples:
    """Either `data` or `module` holds them."""

    classes: list[str]
    counts: dict[str, list[int]]  # per split
    sample: Any  # a batch, as the backbone gets it
    trained: Trained | None  # a backbone that came first, since it brings the preprocessing
    data: Data | None = None
    module: LightningDataModule | None = None

    @property
    def input_shape(self) -> list[int] | None:
        return list(self.sample.shape[1:]) if isinstance(self.sample, Tensor) else None

    @property
    def encoder(self) -> Encoder:
        return self.data.encoder if self.data else TensorEncoder(self.input_shape)


def load_examples(job: Job) -> Examples:
    config = job.config
    torch.manual_seed(config["data_seed"])
    given = {key: value for key, value in config["data"].items() if value is not None or key not in _SPLIT_KEYS}
    arguments = target_config(given, (*_PLAN_KEYS, *LOADER_KEYS))
    per_rank = max(1, config["batch_size"] // rank_count(config["trainer"]))
    source = build(completed(arguments, seed=config["data_seed"], batch_size=per_rank))
    if isinstance(source, Source):
        examples = split_examples(source, config)
        if not any(examples.counts["test"]):
            raise InputError("No example is left for testing. Supply more data, or a test set of your own.")
        return examples
    if not isinstance(source, LightningDataModule):
        raise InputError(f"data._target_ must give a LightningDataModule, and gave {type(source).__name__}.")
    if unheeded := [key for key in _SPLIT_KEYS if key in given and key not in arguments]:
        raise InputError(f"{type(source).__name__} makes its own splits, and takes no {unheeded[0]}. Leave it out.")
    # Its hooks may ask a Trainer about the ranks, and the run's own cannot be made until the examples are counted.
    source.trainer = make_trainer(job, examples=0)
    classes, counts, sample = survey(source, config)
    return Examples(classes, counts, sample, load_trained(config, len(classes), own_data=True), module=source)


def split_examples(source: Source, config: Mapping[str, Any]) -> Examples:
    plan = SplitPlan(**{key: config["data"][key] for key in _PLAN_KEYS if config["data"].get(key) is not None})
    if folds := fold_count(source, config):
        plan.val_fraction = 0
    trained = load_trained(config, len({str(name) for name in plan.keep_classes or source.classes}))
    if trained and trained.fit_encoder:
        source = replace(source, fit_encoder=trained.fit_encoder)
    if config.get("continue_from"):
        source = replace(source, fit_encoder=EarlierRun(config).fit_encoder)
    data = split_source(source, plan, config["imbalance"], config["data_seed"])
    splits = {"train": data.train, "val": data.val, "test": data.test}
    if folds:
        data = with_folds(data, folds, config["data_seed"])
        del splits["val"]
    counts = {name: split.labels.bincount(minlength=len(data.classes)).tolist() for name, split in splits.items()}
    sample = data.encoder.scale(data.train.inputs[torch.tensor([0, len(data.train) - 1])])
    return Examples(data.classes, counts, sample, trained, data=data)
