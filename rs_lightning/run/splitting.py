"""A run's splits. An ensemble validates on folds of its training rows, and no model is judged by rows it learned."""

from dataclasses import replace

import numpy as np
import torch

from rs_lightning.config.settings import Config
from rs_lightning.data.dealing import deal_folds
from rs_lightning.data.holding_out import hold_out
from rs_lightning.data.learned import NEW
from rs_lightning.data.source import VAL, Data, Source, Split
from rs_lightning.data.splits import draw
from rs_lightning.errors import InputError

_LARGEST_FOLD = 2 / 3  # of the rows. Its scores come from a network that has learned only the rest.


def split(
    source: Source, config: Config, members: int, held_by: np.ndarray | None = None
) -> tuple[np.ndarray, Data, list[str]]:
    """Each row's part, the splits, and sentences on them. `held_by` is what `Learned` says of each row."""
    plan, seed = config.data, config.data_seed
    # Validation is an ordinary split if the user gave or sized one, or if it must come later in time.
    ordinary = plan.val_fraction != "auto" or plan.val_size is not None
    in_folds = members > 1 and not (ordinary or source.times is not None or (source.parts == VAL).any())
    own_plan = plan.model_copy(update={"val_fraction": 0}) if in_folds else plan
    parts = hold_out(source, own_plan, seed)
    data = draw(source, parts, own_plan, config.imbalance, seed)
    if in_folds:  # each training row is validated by the member that holds it out
        data.train = data.val = _in_folds(data.train, members, seed)
    if held_by is None or (_is_new(data.val, held_by) and _is_new(data.test, held_by)):
        return parts, data, []
    parts = hold_out(source, plan, seed, learned=held_by != NEW)
    note = f"The earlier model has learned {(held_by != NEW).sum():,} of these rows, so only the others are held out."
    if data.val and not (parts == VAL).any():
        note += " None is left to validate on, so there are no cuts and no calibration. Give new rows as data.val_path."
    return parts, draw(source, parts, plan, config.imbalance, seed), [note]


def _is_new(rows: Split, held_by: np.ndarray) -> bool:
    """Whether no network that scores these rows has learned them."""
    scorer = NEW if rows.held_by is None else rows.held_by.numpy()
    return bool(((held_by[rows.rows] == NEW) | (held_by[rows.rows] == scorer)).all())


def _in_folds(train: Split, count: int, seed: int) -> Split:
    # A row that `data.train_size` repeats must not be in two folds.
    repeats = (train.rows[1:] == train.rows[:-1]).any()
    units = train.rows if train.units is None and repeats else train.units
    folds = deal_folds(train.labels.numpy(), units, count, seed)
    if (largest := np.bincount(folds).max()) > _LARGEST_FOLD * len(folds):
        raise InputError(
            f"{largest:,} of the {len(folds):,} training rows belong together, as one customer's or one group's do, so "
            "a network that holds them out would have too little to learn from. Use a finer column to group them by. "
            "rs-train can also do without validation: data.val_fraction=0."
        )
    return replace(train, held_by=torch.from_numpy(folds).long())
