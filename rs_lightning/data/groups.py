"""Groups: rows that share a class mix, such as those of a day or a patient."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rs_lightning.numerics.class_names import flat_values, name_of

NO_GROUP = -1


class GroupIds:
    """Numbers the groups from 0 as they first appear, over any number of files or chunks. An empty name is NO_GROUP."""

    def __init__(self) -> None:
        self._ids = {"": NO_GROUP}

    def __call__(self, values: Any) -> np.ndarray:
        codes, distinct = pd.factorize(flat_values(values, "groups"), use_na_sentinel=False)
        ids = [self._ids.setdefault(name_of(value), len(self._ids) - 1) for value in distinct]
        return np.array(ids, dtype=np.int64)[codes]

    @property
    def names(self) -> list[str]:
        return list(self._ids)[1:]


def on_their_own(groups: np.ndarray) -> np.ndarray:
    """The same ids, but with a new one for each row that has none."""
    return np.where(groups == NO_GROUP, groups.max(initial=0) + 1 + np.arange(len(groups)), groups)


@dataclass(frozen=True)
class GroupUse:
    """How a saved model takes groups."""

    name: str | None  # of the column or array that held them in training
    means: bool  # whether the backbone also gets each group's column means
