"""Stage 2: a source cut into splits and encoded, or a user's own DataModule, with the classes and their counts."""

from dataclasses import replace

import numpy as np
import torch
from lightning.pytorch import LightningDataModule

from rs_lightning.config.settings import Config
from rs_lightning.config.targets import build, completed
from rs_lightning.data.batches import IGNORED
from rs_lightning.data.contents import Contents, contents_of, row_keys
from rs_lightning.data.datasets import DatasetRows
from rs_lightning.data.holding_out import before_the_test, prepared
from rs_lightning.data.learned import Learned
from rs_lightning.data.source import LEFT_OUT, TEST, Data, Source
from rs_lightning.data.splits import encoded
from rs_lightning.data.units import with_copies, with_identifiers
from rs_lightning.errors import InputError
from rs_lightning.run.own_data import survey
from rs_lightning.run.ranks.cluster import rank_count
from rs_lightning.run.splitting import split
from rs_lightning.run.trainer import make_trainer
from rs_lightning.run.values import Examples, Start
from rs_lightning.stored.migrations.tables import read_as_begun, source_as_begun


def load_data(config: Config, start: Start, source: Source | None = None) -> Examples:
    """A `source` takes the place of the config's, and need leave no test set."""
    if source is not None:
        return _from_source(config, start, source)
    torch.manual_seed(config.data_seed)
    per_rank = max(1, config.batch_size // rank_count(config.trainer))
    arguments = completed(config.data.target(), seed=config.data_seed, batch_size=per_rank)
    built = build(read_as_begun(arguments) if start.began_earlier else arguments)
    if isinstance(built, LightningDataModule):
        return _from_module(config, start, built)
    if not isinstance(built, Source):
        hint = " A Dataset goes in data=dataset data.train._target_=..." * isinstance(built, torch.utils.data.Dataset)
        raise InputError(f"data._target_ must give a LightningDataModule, and gave {type(built).__name__}.{hint}")
    examples = _from_source(config, start, built)
    if not any(examples.counts["test"]):
        raise InputError("No example is left for testing. Supply more data, or a test set of your own.")
    return examples


def _from_module(config: Config, start: Start, module: LightningDataModule) -> Examples:
    if config.refit:
        raise InputError("refit=true joins the splits, which your own DataModule keeps to itself. Leave it out.")
    if start.earlier_rows:
        start.earlier_rows.check_own_splits()
    # Its hooks may ask a Trainer about the ranks, and the run's own needs the number of examples.
    module.trainer = make_trainer(config, None, examples=0)
    classes, counts, drawn, sample = survey(module, config)
    return Examples(classes, {"train": counts}, sample, module=module, drawn=drawn)


def _from_source(config: Config, start: Start, source: Source) -> Examples:
    if config.ignore_index != IGNORED:
        raise InputError("ignore_index is for the labels of your own LightningDataModule. Leave it out.")
    if start.began_earlier:
        source = source_as_begun(source, config.data.batches)
    if start.fit_encoder and not isinstance(source.raw, DatasetRows):  # those have the user's own transforms
        source = replace(source, fit_encoder=start.fit_encoder, fit_without=None)
    learned = start.earlier_rows.learned(source) if start.earlier_rows else None
    source = prepared(source, config.data)
    finds_units = not source.independent
    source = with_identifiers(source) if finds_units else source
    contents = contents_of(source) if finds_units or learned else None
    source = with_copies(source, contents) if finds_units and contents else source
    held_by = None
    if learned and contents and not contents.repeats_training(source, TEST):
        held_by = learned.held_by(contents, source.units)
    parts, data, notes = split(source, config, start.members(len(source.classes)), held_by)

    # Rows that no split could take, such as a customer's in a second period, are learned with the held-out ones.
    more, spare = {}, (parts == LEFT_OUT) & (source.labels >= 0)
    if source.times is not None and data.val and not start.began_earlier:  # those trained one network
        more["tested"] = _enlarged(source, data, config, np.flatnonzero(spare & before_the_test(source, parts)))
    if config.refit:
        more["saved"] = _enlarged(source, data, config, np.concatenate([np.flatnonzero(spare), data.test.rows]))
    last = [data, *more.values()][-1]
    return replace(
        _examples(source, data),
        more={name: _examples(source, each) for name, each in more.items()},
        learned=Learned.of(last.train, _keys(last, contents), learned),
        notes=[*source.notes, *notes],
        began_earlier=start.began_earlier,
    )


def _enlarged(source: Source, first: Data, config: Config, further: np.ndarray) -> Data:
    """For a network that also learns the validation rows and `further` ones. The held-out splits stay, encoded anew."""
    added = np.setdiff1d(np.concatenate([first.val.rows, further]), first.train.rows)
    return encoded(source, [np.concatenate([first.train.rows, added]), first.val.rows, first.test.rows], config.data)


def _examples(source: Source, data: Data) -> Examples:
    splits = {"train": data.train, **({} if data.val is data.train else {"val": data.val}), "test": data.test}
    counts = {name: each.labels.bincount(minlength=len(data.classes)).tolist() for name, each in splits.items()}
    sample = data.encoder.scale(data.train.inputs[torch.tensor([0, len(data.train) - 1])])
    if source.weights is None:
        return Examples(data.classes, counts, sample, splits=data)
    weighted = np.bincount(data.train.labels, source.weights[data.train.rows], len(data.classes))
    return Examples(data.classes, counts, sample, splits=data, weighted=weighted.tolist())


def _keys(data: Data, contents: Contents | None) -> np.ndarray:
    """A later run compares rows in this run's encoding. Files and texts have the same in any, and are slow to read."""
    if contents and not isinstance(data.train.inputs, torch.Tensor):
        return contents.keys[data.train.rows]
    return row_keys(data.train.inputs, data.encoder)
