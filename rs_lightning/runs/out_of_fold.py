"""Validation without a split of its own: each training row is scored by the member of an ensemble that held it out."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from rs_lightning.backbones.tabular import Tabular, member_count
from rs_lightning.data.dealing import deal_folds
from rs_lightning.data.source import VAL, Data, Source
from rs_lightning.targets import locate


def fold_count(source: Source, config: Mapping[str, Any]) -> int | None:
    """None where validation must be an ordinary split: one that the user gave or sized, or one of later rows."""
    asked = config["data"]["val_fraction"] is not None or config["data"]["val_size"] is not None
    if asked or source.times is not None or (source.parts == VAL).any():
        return None
    if locate(config["backbone"].get("_target_")) is not Tabular:
        return None
    members = member_count(config["backbone"].get("members"), len(source.classes))
    return members if members > 1 else None


def with_folds(data: Data, count: int, seed: int) -> Data:
    train = data.train
    # A row that `data.train_size` repeats must not be in two folds.
    repeats = train.positions is not None and (train.positions[1:] == train.positions[:-1]).any()
    units = train.positions if train.units is None and repeats else train.units
    train = replace(train, held_by=torch.from_numpy(deal_folds(train.labels.numpy(), units, count, seed)).long())
    return replace(data, train=train, val=train)
