"""Warnings that the test set may share more with the training set than new data will."""

import re
import warnings

import numpy as np
import pandas as pd
from torch import Tensor

from rs_lightning.data.encoders.base import Encoded, Encoder
from rs_lightning.data.source import TRAIN, Data, Source
from rs_lightning.data.tables.cells import MISSING

_FEWEST_COPIES, _SMALLEST_SHARE = 3, 0.02  # of one class's different test rows
_TIMES_CHANCE = 4
_SAMPLE_ROWS, _SAMPLE_COLUMNS = 5000, 256

_FEWEST_UNITS = 20  # fewer values are more like regions than people
_FEWEST_CODES = 100  # where the name gives no hint
_SMALLEST_OVERLAP = 0.1
_SMALL_GROUP = 20  # rows, too few to show a group's class mix in a batch
_UNIT = "account|card|client|cust|customer|device|household|member|participant|patient|person|speaker|subject|user"
_NAMES_A_UNIT = re.compile(
    rf"(.*_)?(id|uid|uuid|guid|mrn|({_UNIT})_?(id|no|nr|nbr|num|number|code|key|name))|{_UNIT}|id_.*"
)
_CODE = re.compile(r"[a-z]+[-_ ]?\d{3,}[\w-]*|(?=.*[a-f])[\da-f-]{16,}|\S+@\S+", re.IGNORECASE)


def warn_of_copies(data: Data) -> None:
    """Equal rows count as copies only in a class where chance cannot explain them."""
    train, test = (
        pd.DataFrame({"key": _keys(split.inputs, data.encoder), "label": split.labels.numpy()})
        for split in (data.train, data.test)
    )
    if not test.key.isin(train.key).any():
        return
    # Many rows that are all zeros, say, count once.
    known, distinct = train.drop_duplicates(), test.drop_duplicates()
    pairs = distinct.reset_index().merge(known, on="key", suffixes=("", "_known"))
    same = pairs.label == pairs.label_known
    copies = pairs[same]
    if isinstance(data.train.inputs, Tensor) and isinstance(data.test.inputs, Tensor) and len(copies):
        usual = data.train.inputs[train.drop_duplicates("key").index.tolist()]
        copies = copies[~_likely(data.test.inputs[copies["index"].tolist()], usual)]
    tested, copied, crossed = (
        np.bincount(labels, minlength=len(data.classes))
        for labels in (distinct.label, copies.label, pairs.label_known[~same])
    )
    share = copied / np.maximum(tested, 1)
    # A class's rows equal other classes' rows by chance alone, which shows how common such chance is.
    chance = crossed / np.maximum(len(distinct) - tested, 1)
    leaking = (copied >= _FEWEST_COPIES) & (share >= _SMALLEST_SHARE) & (share > _TIMES_CHANCE * chance)
    if leaking.any():
        twins = test.merge(known).label
        worst = int(np.argmax(share * leaking))
        warnings.warn(
            f"{len(twins):,} of {len(test):,} test rows are copies of training rows, including "
            f"{(twins == worst).sum():,} of the {(test.label == worst).sum():,} of class {data.classes[worst]!r}, so "
            "the scores may be too high. Remove repeated rows, and do not oversample before a split; or keep "
            "copies together with data.split_by or data.split_time.",
            stacklevel=2,
        )


def warn_of_units(source: Source, train: np.ndarray, test: np.ndarray) -> None:
    """For a source that names no units or times. Only the rows of its first file have groups and columns."""
    drawn = (source.parts[test] == TRAIN).all()
    if source.groups is not None and drawn and (overlap := _overlap(pd.Series(source.groups), train, test)):
        count = len(np.unique(source.groups[train]))
        if count >= _FEWEST_UNITS and len(train) / count < _SMALL_GROUP:
            warnings.warn(
                f"data.batches=group does not keep a group in one split: {overlap:,} of {len(test):,} test rows share "
                "theirs with training rows. To test on new groups, add data.split_by.",
                stacklevel=2,
            )
            return
    if source.columns is None or test.max() >= len(source.columns):
        return
    for name, cells in source.columns.items():
        if _is_identifier(str(name), cells) and (overlap := _overlap(cells, train, test)):
            warnings.warn(
                f"{name!r} looks like an identifier, and {overlap:,} of {len(test):,} test rows repeat a value of it "
                f"from training, so the scores may be too high for new ones. Set data.split_by to it to keep each in "
                "one split.",
                stacklevel=2,
            )


def _keys(inputs: Encoded, encoder: Encoder) -> np.ndarray:
    if isinstance(inputs, Tensor):
        # Adding zero makes -0.0 and 0.0 the same bytes.
        contents = (row.tobytes() for block in inputs.split(1024) for row in (block + 0).numpy())
    else:
        contents = (encoder.content(inputs, index) for index in range(len(inputs)))
    return np.fromiter(map(hash, contents), np.int64, len(inputs))


def _likely(rows: Tensor, known: Tensor) -> np.ndarray:
    """Which of `rows`, all among the `known`, would be expected there if each column were drawn on its own."""
    if rows[0].numel() == 1:
        return np.ones(len(rows), dtype=bool)
    step = -(-rows[0].numel() // _SAMPLE_COLUMNS)
    sample = known[:: -(-len(known) // _SAMPLE_ROWS)]
    expected = np.full(len(rows), float(len(known)))
    for values, column in zip(*(x.reshape(len(x), -1)[:, ::step].numpy().T for x in (rows, sample)), strict=True):
        ordered = np.sort(column)
        others = ordered.searchsorted(values, "right") - ordered.searchsorted(values) - 1
        expected *= others.clip(0) / len(ordered)
    return expected > _SMALLEST_SHARE / _TIMES_CHANCE


def _is_identifier(name: str, cells: pd.Series) -> bool:
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).strip("_").lower()
    if _NAMES_A_UNIT.fullmatch(words):
        return cells.astype(str).nunique() >= _FEWEST_UNITS
    first = [cell for cell in cells.head(20) if isinstance(cell, str) and cell]
    return (
        bool(first)
        and all(_CODE.fullmatch(cell[:100]) for cell in first)
        and cells.astype(str).nunique() >= _FEWEST_CODES
    )


def _overlap(cells: pd.Series, train: np.ndarray, test: np.ndarray) -> int:
    """How many test rows share their value with a training row, if enough do to matter."""
    texts = cells.astype(str)
    codes = pd.factorize(texts.mask(cells.isna() | texts.str.lower().isin(MISSING)))[0]
    count = int((np.isin(codes[test], codes[train]) & (codes[test] >= 0)).sum())
    return count if count >= _SMALLEST_OVERLAP * len(test) else 0
