"""Which rows a model has learned, so that a run that builds on it can keep them out of its validation and test."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from rs_lightning.data.contents import Contents
from rs_lightning.data.source import Split
from rs_lightning.errors import InputError
from rs_lightning.stored.files import check_format, replacing

_FORMAT = 1
_MOST_BY_HEART = 4
NEW, BY_ALL = -2, -1  # in place of the one member of an ensemble that has not learned a row


@dataclass(frozen=True)
class Learned:
    """`rows` has each one's `key`, its `index` in the source, and the member that it was `held_by`, or BY_ALL."""

    rows: pd.DataFrame

    @classmethod
    def of(cls, train: Split, keys: np.ndarray, earlier: "Learned | None" = None) -> Self:
        held_by = BY_ALL if train.held_by is None else train.held_by.numpy()
        rows = pd.DataFrame({"key": keys, "index": train.rows, "held_by": held_by})
        return cls(pd.concat([rows, earlier and earlier.rows]).drop_duplicates())

    def held_by(self, contents: Contents, units: np.ndarray | None) -> np.ndarray:
        """For each row of a source: NEW, BY_ALL or a member. Whoever learned a row has learned its unit."""
        new = pd.DataFrame({"key": contents.keys, "index": np.arange(len(contents.keys))})
        known = self.rows[["key", "held_by"]].drop_duplicates()
        # An equal row is the same row, unless chance explains it. Then those in the same place come first, and others
        # make up the number that was learned. If that is large, no one of them was learned by heart.
        in_place = new[contents.by_chance].merge(self.rows)
        others = new[contents.by_chance & ~new["index"].isin(in_place["index"])]
        counts = self.rows.key.value_counts()
        lacking = counts[counts <= _MOST_BY_HEART].sub(in_place.key.value_counts(), fill_value=0)
        moved = others[others.groupby("key").cumcount() < others.key.map(lacking)]
        pairs = pd.concat([new[~contents.by_chance].merge(known), in_place, moved.merge(known)])
        units = new["index"].to_numpy() if units is None else units
        members = pairs.held_by.groupby(units[pairs["index"]]).agg(["min", "max"])
        return members["min"].where(members["min"] == members["max"], BY_ALL).reindex(units, fill_value=NEW).to_numpy()

    def save(self, path: Path) -> None:
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.savez(file, format=_FORMAT, rows=self.rows.to_numpy(np.int64))

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with np.load(path) as stored:
                version, rows = int(stored["format"]), pd.DataFrame(stored["rows"], columns=["key", "index", "held_by"])
        except (OSError, ValueError, KeyError, EOFError, TypeError, BadZipFile) as error:
            raise InputError(f"{path} is damaged. Repeat that run's command to mend it.") from error
        check_format({"format": version}, _FORMAT, str(path))
        return cls(rows)
