"""Stage 2: a source cut into splits and encoded, or a user's own DataModule, with the classes and their counts."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from lightning.pytorch import LightningDataModule

from rs_lightning.config.settings import Config
from rs_lightning.config.targets import build, completed
from rs_lightning.data.batches import IGNORED
from rs_lightning.data.datasets import DatasetRows
from rs_lightning.data.dealing import deal_folds
from rs_lightning.data.source import VAL, Source, Split
from rs_lightning.data.splits import split_source
from rs_lightning.errors import InputError
from rs_lightning.run.own_data import survey
from rs_lightning.run.ranks.cluster import rank_count
from rs_lightning.run.trainer import make_trainer
from rs_lightning.run.values import Examples, Start
from rs_lightning.stored.migrations.tables import fit_as_begun

_MOST_REPEATS = 10  # of the training rows, on average, to follow their weights


def load_data(config: Config, start: Start, source: Source | None = None) -> Examples:
    """A `source` takes the place of the config's, and need leave no test set."""
    if source is not None:
        return _split(config, start, source)
    torch.manual_seed(config.data_seed)
    per_rank = max(1, config.batch_size // rank_count(config.trainer))
    built = build(completed(config.data.target(), seed=config.data_seed, batch_size=per_rank))
    if isinstance(built, LightningDataModule):
        # Its hooks may ask a Trainer about the ranks, and the run's own needs the number of examples.
        built.trainer = make_trainer(config, None, examples=0)
        classes, counts, drawn, sample = survey(built, config)
        return Examples(classes, {"train": counts}, sample, module=built, drawn=drawn)
    if not isinstance(built, Source):
        hint = " A Dataset goes in data=dataset data.train._target_=..." * isinstance(built, torch.utils.data.Dataset)
        raise InputError(f"data._target_ must give a LightningDataModule, and gave {type(built).__name__}.{hint}")
    examples = _split(config, start, built)
    if not any(examples.counts["test"]):
        raise InputError("No example is left for testing. Supply more data, or a test set of your own.")
    return examples


def _split(config: Config, start: Start, source: Source) -> Examples:
    if config.ignore_index != IGNORED:
        raise InputError("ignore_index is for the labels of your own LightningDataModule. Leave it out.")
    plan = config.data
    # Validation is an ordinary split if the user gave or sized one, or if it must come later in time.
    ordinary = plan.val_fraction != "auto" or plan.val_size is not None
    ordinary = ordinary or source.times is not None or (source.parts == VAL).any()
    folds = 1 if ordinary else start.members(len(source.classes))
    if folds > 1:
        plan = plan.model_copy(update={"val_fraction": 0})
    if start.began_earlier:
        source = replace(source, fit_encoder=partial(fit_as_begun, source.fit_encoder))
    if start.fit_encoder and not isinstance(source.raw, DatasetRows):  # those have the user's own transforms
        source = replace(source, fit_encoder=start.fit_encoder)
    data = split_source(source, plan, config.imbalance, config.data_seed)
    if folds > 1:  # each training row is validated by the member of the ensemble that holds it out
        data.train = data.val = _in_folds(data.train, folds, config.data_seed)
    if source.weights is not None:
        data.train = _repeated(data.train, source.weights[data.train.positions])
    splits = {"train": data.train, **({} if folds > 1 else {"val": data.val}), "test": data.test}
    counts = {name: split.labels.bincount(minlength=len(data.classes)).tolist() for name, split in splits.items()}
    sample = data.encoder.scale(data.train.inputs[torch.tensor([0, len(data.train) - 1])])
    return Examples(data.classes, counts, sample, splits=data)


def _in_folds(train: Split, count: int, seed: int) -> Split:
    # A row that `data.train_size` repeats must not be in two folds.
    repeats = train.positions is not None and (train.positions[1:] == train.positions[:-1]).any()
    units = train.positions if train.units is None and repeats else train.units
    return replace(train, held_by=torch.from_numpy(deal_folds(train.labels.numpy(), units, count, seed)).long())


def _repeated(train: Split, weights: np.ndarray) -> Split:
    """Rows repeat in proportion to their weights. A weighted loss would leave a head with the unweighted mix."""
    size = round(min(weights.sum() / weights.min(), _MOST_REPEATS * len(weights)))
    rows = torch.from_numpy(np.searchsorted(weights.cumsum(), (np.arange(size) + 0.5) / size * weights.sum()))
    groups = None if train.groups is None else train.groups[rows.numpy()]
    held_by = None if train.held_by is None else train.held_by[rows]
    return Split(train.inputs[rows], train.labels[rows], groups, held_by=held_by)
