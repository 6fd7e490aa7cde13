"""What each rank's batches hold, and who reads them."""

import multiprocessing
import os

import pytest
import torch

from rs_lightning.data.batches import IGNORED, Batches
from rs_lightning.data.source import Split
from rs_lightning.data.workers import read_ahead


@pytest.mark.parametrize("order", ["shuffled", "ordered", "group"])
@pytest.mark.parametrize(("size", "ranks"), [(1, 1), (8, 1), (2, 2), (8, 2), (8, 3), (3, 5)])
def test_no_rank_trains_on_one_row_and_each_row_counts_once(order, size, ranks):
    rows = torch.arange(18)
    split, counted = Split(rows, rows % 2, groups=rows.clamp(max=3).numpy(), held_by=rows % 5), []
    for rank in range(ranks):
        for inputs, held_by, labels in Batches(split, size, torch.clone, order, rank=rank, world_size=ranks, least=2):
            assert len(inputs.unique()) >= 2
            assert torch.equal(held_by, inputs % 5)
            counted += inputs[labels != IGNORED].tolist()
    assert sorted(counted) == rows.tolist()


class WhoReads:
    def __getitem__(self, indices):
        return torch.tensor([os.getpid(), *indices])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_are_never_spawned(method, monkeypatch):
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none: method)
    read = list(read_ahead(WhoReads(), torch.arange(14).split(2), 2, torch.device("cpu")))
    assert torch.cat([batch[1:] for batch in read]).tolist() == list(range(14))
    assert {int(batch[0]) == os.getpid() for batch in read} == {method == "spawn"}
