"""The command with real ranks over gloo."""

import json

import pytest
import torch
from commanding import (
    ROOT,
    TROUBLED,
    TWO_RANKS,
    finish,
    free_port,
    last_state,
    result,
    start,
    torchrun,
    train,
    wandb_records,
)
from fitting import problem
from lightning.pytorch import LightningDataModule
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from rs_lightning import Classifier

pytestmark = pytest.mark.slow

# With C=4 and no memory the prior depends strongly on the whole batch. SGD, unlike Adam, shows a gradient's scale.
RECIPE = [*TROUBLED, "head.memory=0", "optimizer=sgd"]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    train(directory := tmp_path_factory.mktemp("alone"), *RECIPE)
    return directory


def assert_same_run(directory, alone):
    assert_close(last_state(directory), last_state(alone), rtol=0, atol=1e-5)
    for split in ("val", "test"):
        assert result(directory)[split]["uniform"]["confusion"] == result(alone)[split]["uniform"]["confusion"]


def test_a_sweep_over_two_ranks_survives_a_failing_rank(alone, tmp_path):
    overrides = ["-m", *RECIPE, *TWO_RANKS, "+backbone.broken=true,false", "logger=wandb"]
    output = finish(start(tmp_path, *overrides), status=1)
    assert "Rank 1 failed:\nTraceback (most recent call last):" in output
    records = {r["status"]: r for r in (json.loads(path.read_text()) for path in tmp_path.glob("jobs/*.json"))}
    assert records["failed"]["error"] == "ZeroDivisionError: planted fault"
    assert_same_run(directory := tmp_path / records["done"]["directory"], alone)
    assert len(list(directory.glob("logs/*"))) == 1
    logged = {
        item.key or item.nested_key[0]: item.value_json for r in wandb_records(directory) for item in r.history.item
    }
    assert sum(float(logged[f"val/trained/support/{name}"]) for name in "12345") == 101


def test_signals_stop_all_ranks_and_the_run_resumes(alone, tmp_path):
    for trouble, status in (("2,1,self:SIGTERM", 143), ("2,0,parent:SIGINT", 130)):
        # The ranks vote at each epoch's first step, so a signal in the first epoch stops the second.
        output = finish(start(tmp_path, *RECIPE, *TWO_RANKS, TROUBLE=trouble), status)
        assert "Traceback" not in output
        assert Classifier.load_from_checkpoint(tmp_path / "checkpoints/interrupted.ckpt", trust_code=True)
        assert not (tmp_path / "result.json").exists()
    assert "Resuming" in finish(start(tmp_path, *RECIPE, *TWO_RANKS))
    assert_same_run(tmp_path, alone)


def test_killing_the_command_leaves_no_rank_behind(tmp_path):
    finish(start(tmp_path, *RECIPE, *TWO_RANKS, "epochs=100000", TROUBLE="6,0,parent:SIGKILL"), status=-9)
    assert Classifier.load_from_checkpoint(tmp_path / "checkpoints/last.ckpt", trust_code=True)


def test_two_nodes_agree_on_a_failed_a_twin_and_a_finished_job(alone, tmp_path):
    overrides = [*RECIPE, "trainer=ddp", "trainer.devices=1", "trainer.num_nodes=2"]

    def on_both(*swept, status):
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "SLURM_STEP_NUM_TASKS": "2"}
        shared["SLURM_STEP_NUM_NODES"] = "2"
        # The second node has a directory of its own, which shows whatever it writes.
        nodes = [start(tmp_path / n, "-m", *overrides, *swept, SLURM_NODEID=n, **shared) for n in "01"]
        return [finish(node, status) for node in nodes]

    first, second = on_both("+backbone.broken=true,false,false", "C=-1,4", status=1)
    assert "2 of 6 jobs finished" in first
    assert (first.count("Rank 1 failed"), first.count("already finished")) == (1, 1)
    assert "planted" not in second
    assert not (tmp_path / "1").exists()
    (finished,) = tmp_path.glob("0/*/result.json")
    assert_same_run(finished.parent, alone)
    assert "already finished" in on_both("+backbone.broken=false", status=0)[0]


def test_ranks_under_torchrun_agree_on_every_job(alone, tmp_path):
    launcher = torchrun(ROOT / "tests/forking_train.py")
    swept = ["-m", *RECIPE, *TWO_RANKS, "head=softmax,responsible", "C=4,4"]
    assert finish(start(tmp_path, *swept, launcher=launcher)).count("4 of 4 jobs finished") == 1
    assert len(list(tmp_path.glob("softmax-*/result.json"))) == 1
    assert_same_run(next(tmp_path.glob("responsible-*")), alone)


def test_a_signal_to_one_of_sruns_tasks_stops_all(tmp_path):
    shared = {"STEP_NUM_TASKS": "2", "NTASKS": "2", "NTASKS_PER_NODE": "2", "STEP_NUM_NODES": "1", "NODEID": "0"}
    shared = {f"SLURM_{key}": value for key, value in shared.items()} | {"MASTER_PORT": free_port()}
    # `troubles` asks RANK which rank it is in.
    own = [{"SLURM_PROCID": n, "SLURM_LOCALID": n, "RANK": n, "TROUBLE": "2,1,parent:SIGTERM"} for n in "01"]
    tasks = [start(tmp_path, *RECIPE, *TWO_RANKS, "epochs=300", **shared, **variables) for variables in own]
    assert ["To resume" in finish(task, 143) for task in tasks] == [True, False]
    assert Classifier.load_from_checkpoint(tmp_path / "checkpoints/interrupted.ckpt", trust_code=True)


class Shuffled(LightningDataModule):
    def train_dataloader(self):
        return DataLoader(TensorDataset(*problem()), 8, shuffle=True)

    test_dataloader = train_dataloader


def test_the_seed_orders_the_batches_of_a_users_own_loader(tmp_path):
    own = [f"data._target_={__name__}.Shuffled", "backbone._target_=fitting.network", "epochs=1"]
    finish(start(tmp_path, "-m", *own, *TWO_RANKS, "seed=0,1"))
    first, second = (last_state(path.parent)["backbone.weight"] for path in tmp_path.glob("*/result.json"))
    assert not torch.equal(first, second)
