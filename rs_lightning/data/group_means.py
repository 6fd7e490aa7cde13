"""A group's column means, and a row's distance from them, as further inputs of a table."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from rs_lightning.data.encoders import Encoder, TableEncoder
from rs_lightning.data.groups import NO_GROUP
from rs_lightning.data.source import Data, Split
from rs_lightning.numerics.random_stream import drawn_like


class GroupSums:
    """Takes standardised numbers a chunk at a time. A row without a group gets means of 0, which are training's."""

    def __init__(self, width: int) -> None:
        # The last column counts the rows. The last row stays empty, and is the one that NO_GROUP selects.
        self._sums = torch.zeros(1, width + 1, dtype=torch.float64)

    def add(self, numbers: Tensor, groups: np.ndarray) -> None:
        if (lacking := groups.max(initial=NO_GROUP) + 2 - len(self._sums)) > 0:
            self._sums = torch.cat(
                [self._sums, self._sums.new_zeros(max(lacking, len(self._sums)), self._sums.shape[1])]
            )
        known = torch.from_numpy(groups != NO_GROUP)
        rows = torch.nn.functional.pad(numbers[known].double(), (0, 1), value=1)
        self._sums.index_add_(0, torch.from_numpy(groups)[known], rows)

    def means(self, groups: np.ndarray) -> Tensor:
        sums = self._sums[groups]
        return (sums[:, :-1] / sums[:, -1:].clamp_min(1)).float()


def with_means(scaled: Tensor, means: Tensor) -> Tensor:
    """The backbone's input: the distances, the numbers, their means, and then the rest."""
    numbers, rest = scaled.tensor_split([means.shape[1]], 1)
    return torch.cat([numbers - means, numbers, means, rest], 1)


@dataclass
class _WithMeans:
    """Stands in for a table's encoder during a run, where each stored row ends with its group's means."""

    table: TableEncoder
    kind = TableEncoder.kind

    @property
    def numbers(self) -> int:
        """The means are not among the numbers that get bins of their own, which would tell the groups apart."""
        return 2 * self.table.numbers

    @property
    def rare(self) -> int | None:
        return self.table.rare

    def scale(self, batch: Tensor) -> Tensor:
        encoded, means = batch.tensor_split([-self.table.numbers], 1)
        return with_means(self.table.scale(encoded), means)

    def named_columns(self, encoded: Tensor) -> Any:
        return self.table.named_columns(encoded[:, : -self.table.numbers])


def data_with_means(data: Data) -> Data:
    """Each split's groups are whole, so each has its own means."""
    table = data.encoder
    assert isinstance(table, TableEncoder)

    def widened(split: Split) -> Split:
        if not len(split):
            return split
        assert isinstance(split.inputs, Tensor)
        assert split.groups is not None
        (sums := GroupSums(table.numbers)).add(split.inputs[:, : table.numbers], split.groups)
        return replace(split, inputs=torch.cat([split.inputs, sums.means(split.groups)], 1))

    train, encoder = widened(data.train), _WithMeans(table)
    val = train if data.val is data.train else widened(data.val)
    spread = torch.as_tensor(train.inputs)[:, -table.numbers :].std(0)
    return Data(data.classes, train, val, widened(data.test), cast(Encoder, encoder), partial(_moved, spread=spread))


def _moved(batch: Tensor, spread: Tensor) -> Tensor:
    """Each row moves with its group's means, by about as much as groups differ, and so keeps its distance from them.

    Otherwise the means name the group, and the network learns each training group by heart.
    """
    width, batch = len(spread), batch.clone()
    noise = drawn_like(batch[:, :width], Tensor.normal_) * spread.to(batch.device)
    batch[:, :width] += noise
    batch[:, -width:] += noise
    return batch
