"""A run on a table in memory: the data path, recipe and model of rs-train, without Hydra, files or a test."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import yaml
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from rs_lightning.data.source import Source, Split
from rs_lightning.errors import InputError, suggestion
from rs_lightning.jobs.checks import check_config
from rs_lightning.jobs.settings import CONF
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.runs.assemble import assemble, whole_model
from rs_lightning.runs.calibrating import calibrated
from rs_lightning.runs.console import ProgressBar
from rs_lightning.runs.examples import Examples, split_examples
from rs_lightning.runs.scoring import score
from rs_lightning.runs.trainer import epoch_count
from rs_lightning.training.best_epoch import BestEpoch

_MOST_REPEATS = 10  # of the training rows, on average, to follow their weights


def table_config(head: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """What `rs-train data=table` composes. `overrides` has dotted keys, and None leaves a default."""
    heads = sorted({path.stem for path in CONF.glob("head/*.yaml")} - {"custom"})
    if head not in heads:
        raise InputError(f"head must be one of {', '.join(heads)}, got {head!r}.{suggestion(str(head), heads)}")
    config = _read("config")
    for group, option in {"optimizer": "adam", "scheduler": "cosine", "head": head}.items():
        config[group] = config.get(group, {}) | _read(f"{group}/{option}")
    for name in ("backbone/tabular", "data/table"):
        for key, value in _read(name).items():
            config[key] = config.get(key, {}) | value if isinstance(value, dict) else value
    config["data"]["test_fraction"], config["confusion"] = 0, "sparse"
    for key, value in overrides.items():
        group, _, name = key.rpartition(".")
        if value is not None:
            (config[group] if group else config)[name] = value
    check_config(config)
    return config


def fit_in_memory(
    source: Source, config: Mapping[str, Any], weights: np.ndarray | None, device: torch.device, *, verbose: bool
) -> SavedModel:
    with _leaving_no_trace(device):
        examples = split_examples(source, config)
        if weights is not None:
            examples = _weighted(examples, weights)
        counts = examples.counts["train"]
        whole = whole_model(config, examples)
        parts = assemble(config, examples, whole, device)
        # Validation counts each row once, so its best epoch need not be the best under the weights.
        best = BestEpoch(config["monitor"] if weights is None else None, config["patience"])
        trainer = Trainer(
            accelerator=device.type,
            devices=1 if device.index is None else [device.index],
            max_epochs=epoch_count(config["epochs"], sum(counts), config["batch_size"], config["auto_steps"]),
            callbacks=[best, *[ProgressBar()] * verbose],
            num_sanity_val_steps=0,
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
            plugins=LightningEnvironment(),
        )
        try:
            trainer.fit(parts.model, datamodule=parts.data_module)
        except SystemExit:  # Lightning's answer to Ctrl-C
            raise KeyboardInterrupt from None
        best.restore(trainer, parts.model)
        parts.model.to(device).eval()
        return calibrated(whole, parts, counts, score(parts.model, parts.data_module, "validate", counts))


def _read(name: str) -> dict[str, Any]:
    return yaml.safe_load((CONF / f"{name}.yaml").read_bytes())


def _weighted(examples: Examples, weights: np.ndarray) -> Examples:
    """Rows repeat in proportion to their weights. A weighted loss would leave a head with the unweighted mix."""
    assert examples.data is not None
    train = examples.data.train
    weights = weights[train.positions]
    size = round(min(weights.sum() / weights.min(), _MOST_REPEATS * len(weights)))
    rows = torch.from_numpy(np.searchsorted(weights.cumsum(), (np.arange(size) + 0.5) / size * weights.sum()))
    held_by = None if train.held_by is None else train.held_by[rows]
    train = Split(train.inputs[rows], train.labels[rows], held_by=held_by)
    counts = {"train": train.labels.bincount(minlength=len(examples.classes)).tolist()}
    return replace(examples, data=replace(examples.data, train=train), counts=counts)


@contextmanager
def _leaving_no_trace(device: torch.device) -> Iterator[None]:
    loggers = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric", "pytorch.utilities.rank_zero")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with torch.random.fork_rng([device] if device.type == "cuda" else []), warnings.catch_warnings():
            warnings.simplefilter("ignore", PossibleUserWarning)
            warnings.filterwarnings("ignore", module="lightning|torch")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
