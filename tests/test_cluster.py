"""Which process leads a job, under each launcher's environment."""

import os
from types import SimpleNamespace

import pytest
from commanding import TWO_RANKS, train
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment

from rs_lightning.errors import InputError
from rs_lightning.jobs.cluster import is_first_command, leads, node_rank, rank_count, started_by_slurm
from rs_lightning.launch.processes import _environments
from rs_lightning.runs.trainer import _cluster

ONE_NODE, TWO_NODES = {"devices": 2}, {"devices": 2, "num_nodes": 2}
MEETING = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1"}


def srun(tasks, nodes, task, node=0):
    counts = {"STEP_NUM_TASKS": tasks, "STEP_NUM_NODES": nodes, "PROCID": task, "NODEID": node}
    return {f"SLURM_{key}": str(value) for key, value in counts.items()}


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    return os.environ


@pytest.mark.parametrize("task", range(4))
def test_srun_with_a_task_per_device_starts_the_ranks(environment, task):
    environment |= srun(4, 2, task, task // 2)
    assert (started_by_slurm(), leads(TWO_NODES), rank_count(TWO_NODES)) == (True, task == 0, 4)
    assert is_first_command() == (task == 0)
    assert [type(plugin) for plugin in _cluster(TWO_NODES)] == [SLURMEnvironment]


@pytest.mark.parametrize("node", range(2))
def test_with_a_task_per_node_each_starts_its_own_ranks(environment, node):
    environment |= srun(2, 2, node, node) | MEETING
    assert (started_by_slurm(), leads(TWO_NODES), node_rank(TWO_NODES)) == (False, node == 0, node)
    assert is_first_command() == (node == 0)
    assert list(_environments(TWO_NODES, 1)) == [2 * node, 2 * node + 1]
    assert [type(plugin) for plugin in _cluster(TWO_NODES)] == [LightningEnvironment]


def test_sbatch_without_srun_is_an_ordinary_machine(environment):
    environment |= {"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}
    assert (started_by_slurm(), leads(ONE_NODE)) == (False, True)
    assert [type(plugin) for plugin in _cluster(ONE_NODE)] == [LightningEnvironment]


def test_single_device_tasks_are_jobs_of_their_own(environment):
    environment |= srun(4, 1, 3)
    assert (leads({}), rank_count({})) == (True, 1)


def test_several_nodes_need_a_place_to_meet(environment):
    environment |= srun(2, 2, 1, 1)
    with pytest.raises(InputError, match="MASTER_ADDR"):
        node_rank(TWO_NODES)


@pytest.mark.parametrize(
    ("variables", "threads"),
    [
        ({}, "4"),
        ({"SLURM_CPUS_PER_TASK": "6"}, "3"),
        ({"SLURM_CPUS_PER_TASK": "6"} | srun(2, 1, 0), "6"),
        ({"OMP_NUM_THREADS": "7"}, "7"),
    ],
)
def test_threads_follow_the_allocation(variables, threads, environment, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    environment |= variables
    assert _environments(ONE_NODE, 1)[0]["OMP_NUM_THREADS"] == threads


def test_threads_follow_the_affinity(environment, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1}, raising=False)
    assert _environments(ONE_NODE, 1)[0]["OMP_NUM_THREADS"] == "1"


def test_windows_refuses_several_ranks_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr("rs_lightning.launch.processes.sys", SimpleNamespace(platform="win32"))
    with pytest.raises(SystemExit, match="not supported on Windows.*WSL"):
        train(tmp_path / "run", *TWO_RANKS)
    assert not (tmp_path / "run").exists()
