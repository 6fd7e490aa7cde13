"""The private parts of our dependencies that we lean on: each is still there, and training goes on without it."""

import inspect
from contextlib import closing

import hydra
import openpyxl
import pytest
import torch
from commanding import last_state, train
from fitting import classifier, loader, trainer
from hydra import initialize_config_dir
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from lightning.pytorch import Callback
from torch import nn

from rs_lightning import ResponsibleHead
from rs_lightning.config import CONF
from rs_lightning.config.composing import as_plain, compose, config_loader
from rs_lightning.training.resuming import SeedEachEpoch


def test_torch_tells_when_a_backward_pass_runs():
    seen, value = [], torch.ones(1, requires_grad=True)
    value.register_hook(lambda _: seen.append(torch._C._current_graph_task_id()))
    value.sum().backward()
    assert seen[0] != torch._C._current_graph_task_id() == -1


def test_openpyxl_gives_a_streamed_sheets_xml(tmp_path):
    openpyxl.Workbook().save(tmp_path / "t.xlsx")
    with closing(openpyxl.load_workbook(tmp_path / "t.xlsx", read_only=True)) as book, book.active._get_source() as xml:
        assert b"<sheetData" in xml.read()


def test_torch_casts_and_loads_through_the_methods_that_heads_override():
    calls = []

    class Spy(nn.Module):
        def _apply(self, fn, recurse=True):
            calls.append("cast")
            return super()._apply(fn, recurse)

        def _load_from_state_dict(self, state_dict, prefix, *rest):
            calls.append(prefix)

    nn.Sequential(Spy()).half().load_state_dict({})
    assert calls == ["cast", "0."]
    assert list(inspect.signature(nn.Module._apply).parameters) == ["self", "fn", "recurse"]


def test_a_heads_state_is_among_torchs_buffers():
    assert {"prior", "seen", "memory_state"} <= dict(ResponsibleHead(3).named_buffers()).keys()


def test_lightning_shows_its_fetcher_and_whether_it_resumes():
    found = []

    class Look(Callback):
        def on_train_epoch_start(self, trainer, module):
            found.append((hasattr(trainer.fit_loop._data_fetcher, "__iter__"), trainer.fit_loop.is_resuming))

    trainer(callbacks=[Look()]).fit(classifier(), loader())
    assert found[0] == (True, False)


def test_epochs_are_seeded_without_lightnings_fetcher():
    class Bare:
        train_dataloader = None
        current_epoch, global_rank, fit_loop = 0, 0, object()

    draws = []
    for _ in range(2):
        SeedEachEpoch(3).on_train_epoch_start(Bare(), None)
        draws.append(torch.rand(1))
    assert draws[0] == draws[1]


def test_hydras_loader_composes_as_its_public_function_does(tmp_path):
    (tmp_path / "head").mkdir()
    (tmp_path / "head/mine.yaml").write_text("name: mine")
    overrides = ["data=fashion_mnist", "head=mine", "lr=0.5"]
    with initialize_config_dir(str(CONF), version_base="1.3"):
        expected = hydra.compose("config", [f"hydra.searchpath=[{tmp_path}]", *overrides])
    assert as_plain(compose(overrides, config_loader(str(tmp_path)))) == as_plain(expected)


def test_hydra_lists_a_sweeps_jobs():
    overrides = OverridesParser.create().parse_overrides(["a=1,2", "b=3"])
    assert BasicSweeper.split_arguments(overrides, None) == [[["a=1", "b=3"], ["a=2", "b=3"]]]


@pytest.mark.slow
def test_a_sweep_trains_without_the_private_parts(tmp_path, monkeypatch):
    train(tmp_path / "with")
    monkeypatch.setattr("rs_lightning.heads.responsible._backward_pass_id", lambda: -1)
    monkeypatch.setattr("rs_lightning.commands.sweep.get_object", lambda path: object)
    train(tmp_path / "without", "-m")
    (run,) = tmp_path.glob("without/responsible-*")
    torch.testing.assert_close(last_state(run), last_state(tmp_path / "with"))
