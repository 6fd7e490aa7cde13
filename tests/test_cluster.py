"""Which process leads a job, under each launcher's environment."""

import os
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from commanding import ON_CPU, TWO_RANKS, configured, finish, free_port, result, start, train
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.pytorch.utilities import rank_zero_only

from rs_lightning.config.identity import identity
from rs_lightning.config.settings import TrainerGroup
from rs_lightning.errors import InputError
from rs_lightning.run.ranks.cluster import leads, node_rank, rank_count, rank_environments, started_by_slurm
from rs_lightning.run.trainer import cluster_environment, make_trainer
from rs_lightning.stored.directory import claimed

ONE_NODE, TWO_NODES = TrainerGroup(devices=2), TrainerGroup(devices=2, num_nodes=2)
MEETING = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1"}


def srun(tasks, nodes, task, node=0):
    counts = {"STEP_NUM_TASKS": tasks, "STEP_NUM_NODES": nodes, "PROCID": task, "NODEID": node}
    counts |= {"NTASKS": tasks, "NTASKS_PER_NODE": tasks // nodes, "LOCALID": task % (tasks // nodes)}
    return {f"SLURM_{key}": str(value) for key, value in counts.items()}


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    return os.environ


@pytest.mark.parametrize("task", range(4))
def test_srun_with_a_task_per_device_starts_the_ranks(environment, task):
    environment |= srun(4, 2, task, task // 2)
    assert (started_by_slurm(), leads(TWO_NODES), rank_count(TWO_NODES)) == (True, task == 0, 4)
    assert [type(plugin) for plugin in cluster_environment(TWO_NODES)] == [SLURMEnvironment]


@pytest.mark.parametrize("node", range(2))
def test_with_a_task_per_node_each_starts_its_own_ranks(environment, node):
    environment |= srun(2, 2, node, node) | MEETING
    assert (started_by_slurm(), leads(TWO_NODES), node_rank(TWO_NODES)) == (False, node == 0, node)
    assert list(rank_environments(TWO_NODES, 1)) == [2 * node, 2 * node + 1]
    assert [type(plugin) for plugin in cluster_environment(TWO_NODES)] == [LightningEnvironment]


def test_sbatch_without_srun_is_an_ordinary_machine(environment):
    environment |= {"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}
    assert (started_by_slurm(), leads(ONE_NODE)) == (False, True)
    assert [type(plugin) for plugin in cluster_environment(ONE_NODE)] == [LightningEnvironment]


def test_single_device_tasks_are_jobs_of_their_own(environment):
    environment |= srun(4, 1, 3)
    assert (leads(TrainerGroup()), rank_count(TrainerGroup())) == (True, 1)


@pytest.mark.slow
def test_a_later_task_of_its_own_keeps_its_log_and_its_exit_status(tmp_path, monkeypatch):
    monkeypatch.setattr(rank_zero_only, "rank", 1)  # as Lightning reads it on import
    assert "1 of 2 jobs finished" in finish(start(tmp_path, "-m", "epochs=1", "lr=0.01,-1", **srun(2, 1, 1)), status=1)
    assert len(list(tmp_path.glob("*/logs/*/metrics.csv"))) == 1


@pytest.mark.slow
def test_in_an_interactive_shell_the_command_starts_its_own_ranks(tmp_path):
    finish(start(tmp_path, *TWO_RANKS, "epochs=1", SLURM_JOB_NAME="bash", **srun(2, 1, 0)))
    assert result(tmp_path)["tested_epoch"] == 1


def test_what_lightning_refuses_of_slurm_is_one_line(tmp_path, monkeypatch):
    for name, value in (srun(2, 1, 0) | MEETING).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match="Set `devices=2`"):
        make_trainer(configured("trainer=ddp", "trainer.devices=3", ON_CPU), None, examples=1)
    monkeypatch.delenv("SLURM_NTASKS_PER_NODE")
    with pytest.raises(SystemExit, match=r"^Error: .*--ntasks-per-node=2` instead\.$"):
        train(tmp_path, *TWO_RANKS)


@pytest.mark.slow
def test_a_command_that_waits_says_for_whom(tmp_path):
    ports = [free_port(), free_port()]  # so that neither finds the other
    tasks = [start(tmp_path, *TWO_RANKS, **srun(2, 1, n) | MEETING | {"MASTER_PORT": ports[n]}) for n in (0, 1)]
    try:
        for (_, reader), port, absent in zip(tasks, ports, (1, 0), strict=True):
            with os.fdopen(reader) as output:
                assert f"Waiting for rank {absent} at 127.0.0.1:{port}.\n" in output
    finally:
        for process, _ in tasks:
            process.kill()
            process.join()


def test_a_job_that_waits_for_its_twin_says_so(tmp_path, monkeypatch):
    config, said = configured(), []
    with ExitStack() as twin:
        first = twin.enter_context(claimed(tmp_path, config, identity(config), wait=False))
        monkeypatch.setattr("builtins.print", lambda line, flush: (said.append(line), twin.close()))
        with claimed(tmp_path, config, identity(config), wait=True) as second:
            assert (second, said) == (first, [f"Another run is working in {tmp_path}. Waiting for it."])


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
    assert rank_environments(ONE_NODE, 1)[0]["OMP_NUM_THREADS"] == threads


def test_threads_follow_the_affinity(environment, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1}, raising=False)
    assert rank_environments(ONE_NODE, 1)[0]["OMP_NUM_THREADS"] == "1"


def test_windows_refuses_several_ranks_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr("rs_lightning.run.ranks.processes.sys", SimpleNamespace(platform="win32"))
    with pytest.raises(SystemExit, match="not supported on Windows.*WSL"):
        train(tmp_path / "run", *TWO_RANKS)
    assert not (tmp_path / "run").exists()
