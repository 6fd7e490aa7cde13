"""Where this process stands among a job's ranks, by its `trainer` settings and its launcher's environment."""

import os
from collections.abc import Mapping
from typing import Any

from rs_lightning.errors import InputError


def is_distributed(trainer: Mapping[str, Any]) -> bool:
    devices = trainer.get("devices") or 1
    several = len(devices) > 1 if isinstance(devices, list) else str(devices) != "1"
    return several or (trainer.get("num_nodes") or 1) > 1 or trainer.get("strategy") not in (None, "auto")


def started_by_slurm() -> bool:
    """Whether srun runs several tasks on each node, one per device."""
    tasks, nodes = (int(os.environ.get(f"SLURM_STEP_NUM_{what}", 1)) for what in ("TASKS", "NODES"))
    return tasks > nodes and "LOCAL_RANK" not in os.environ


def started_as_rank() -> bool:
    """Whether this process stands for one rank, and not for a node's."""
    return "LOCAL_RANK" in os.environ or started_by_slurm()


def place_among_commands(trainer: Mapping[str, Any]) -> tuple[int, int]:
    """This process's number among those that were started for the job, and their count: one per rank, or per node."""
    if not is_distributed(trainer):
        return 0, 1
    nodes = trainer.get("num_nodes") or 1
    if not started_as_rank():
        return node_rank(trainer), nodes
    count = rank_count(trainer)
    if started_by_slurm() or "RANK" in os.environ:
        return int(os.environ["SLURM_PROCID" if started_by_slurm() else "RANK"]), count
    return node_rank(trainer) * (count // nodes) + int(os.environ["LOCAL_RANK"]), count


def leads(trainer: Mapping[str, Any]) -> bool:
    """Whether this process is rank 0 or starts it."""
    return place_among_commands(trainer)[0] == 0


def is_first_command() -> bool:
    """Whether no launcher has given this process a number above 0, whatever its jobs' settings."""
    if started_by_slurm():
        return os.environ.get("SLURM_PROCID", "0") == "0"
    if "RANK" in os.environ:
        return os.environ["RANK"] == "0"
    node = os.environ.get("NODE_RANK", os.environ.get("SLURM_NODEID", "0"))
    return node == os.environ.get("LOCAL_RANK", "0") == "0"


def node_rank(trainer: Mapping[str, Any]) -> int:
    if (trainer.get("num_nodes") or 1) == 1:
        return 0
    node = os.environ.get("NODE_RANK", os.environ.get("SLURM_NODEID"))
    if node is None or not {"MASTER_ADDR", "MASTER_PORT"} <= set(os.environ):
        raise InputError("Several nodes need MASTER_ADDR, MASTER_PORT and NODE_RANK in each node's environment.")
    return int(node)


def rank_count(trainer: Mapping[str, Any]) -> int:
    """How many ranks the job has, asked in one of them before they have met."""
    if not is_distributed(trainer):
        return 1
    return int(os.environ.get("SLURM_STEP_NUM_TASKS" if started_by_slurm() else "WORLD_SIZE", 1))
