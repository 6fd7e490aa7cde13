"""Where this process stands among a job's ranks, by its `trainer` settings and its launcher's environment."""

import os
import warnings
from typing import TYPE_CHECKING

from rs_lightning.config.settings import TrainerGroup
from rs_lightning.errors import InputError

if TYPE_CHECKING:
    from lightning.pytorch.plugins.environments import SLURMEnvironment


def is_distributed(trainer: TrainerGroup) -> bool:
    devices = trainer.devices
    several = len(devices) > 1 if isinstance(devices, list) else str(devices) != "1"
    return several or trainer.num_nodes > 1 or trainer.strategy != "auto"


def started_by_slurm() -> bool:
    """Whether srun runs several tasks on each node, one per device. Lightning says which shells are interactive."""
    tasks, nodes = (int(os.environ.get(f"SLURM_STEP_NUM_{what}", 1)) for what in ("TASKS", "NODES"))
    if tasks <= nodes or "LOCAL_RANK" in os.environ:
        return False
    from lightning.pytorch.plugins.environments import SLURMEnvironment

    with warnings.catch_warnings(action="ignore"):  # its advice to use srun
        return SLURMEnvironment.detect()


def slurm_environment() -> "SLURMEnvironment":
    from lightning.pytorch.plugins.environments import SLURMEnvironment

    try:
        return SLURMEnvironment(auto_requeue=False)
    except RuntimeError as error:
        raise InputError(f"Lightning refuses these SLURM settings: {error}") from error


def started_as_rank() -> bool:
    """Whether this process stands for one rank, and not for a node's."""
    return "LOCAL_RANK" in os.environ or started_by_slurm()


def place_among_commands(trainer: TrainerGroup) -> tuple[int, int]:
    """This process's number among those that were started for the job, and their count: one per rank, or per node."""
    if not is_distributed(trainer):
        return 0, 1
    nodes = trainer.num_nodes
    if not started_as_rank():
        return node_rank(trainer), nodes
    count = rank_count(trainer)
    if started_by_slurm() or "RANK" in os.environ:
        return int(os.environ["SLURM_PROCID" if started_by_slurm() else "RANK"]), count
    return node_rank(trainer) * (count // nodes) + int(os.environ["LOCAL_RANK"]), count


def leads(trainer: TrainerGroup) -> bool:
    """Whether this process is rank 0 or starts it."""
    return place_among_commands(trainer)[0] == 0


def leave_ranks(trainer: TrainerGroup) -> None:
    """After training, the first rank goes on alone."""
    import torch.distributed as dist

    if is_distributed(trainer) and dist.is_initialized():
        dist.destroy_process_group()


def node_rank(trainer: TrainerGroup) -> int:
    if trainer.num_nodes == 1:
        return 0
    node = os.environ.get("NODE_RANK", os.environ.get("SLURM_NODEID"))
    if node is None or not {"MASTER_ADDR", "MASTER_PORT"} <= set(os.environ):
        raise InputError("Several nodes need MASTER_ADDR, MASTER_PORT and NODE_RANK in each node's environment.")
    return int(node)


def rank_count(trainer: TrainerGroup) -> int:
    """How many ranks the job has, asked in one of them before they have met."""
    if not is_distributed(trainer):
        return 1
    return int(os.environ.get("SLURM_STEP_NUM_TASKS" if started_by_slurm() else "WORLD_SIZE", 1))


def rank_environments(trainer: TrainerGroup, port: int) -> dict[int, dict[str, str]]:
    """By global rank, for each rank that this command starts."""
    count, nodes = 1 if started_as_rank() else _device_count(trainer), trainer.num_nodes
    sharing = place_among_commands(trainer)[1] // nodes if started_as_rank() else count
    shared = {"OMP_NUM_THREADS": str(_threads(sharing)), **os.environ, "MASTER_PORT": str(port)}
    shared.pop("TORCHELASTIC_USE_AGENT_STORE", None)  # that store would remember the previous job's ranks
    if started_as_rank():
        return {place_among_commands(trainer)[0]: shared}
    node = node_rank(trainer)
    shared |= {"NODE_RANK": str(node), "WORLD_SIZE": str(nodes * count)}
    if nodes == 1:
        shared["MASTER_ADDR"] = "127.0.0.1"
    ranks = range(node * count, (node + 1) * count)
    return {rank: shared | {"LOCAL_RANK": str(rank % count), "RANK": str(rank)} for rank in ranks}


def _device_count(trainer: TrainerGroup) -> int:
    devices = trainer.devices
    if isinstance(devices, list):
        return len(devices)
    if str(devices) in ("auto", "-1"):
        import torch

        return 1 if trainer.accelerator == "cpu" else max(1, torch.cuda.device_count())
    if not str(devices).isdigit():
        raise InputError(f"trainer.devices must be a count, a list such as [0,2], or auto. Got {devices!r}.")
    return int(devices)


def _threads(ranks_here: int) -> int:
    """One rank's share of the CPUs that affinity, a container's quota and SLURM allow."""
    from joblib import cpu_count

    cpus, per_task = cpu_count(), os.environ.get("SLURM_CPUS_PER_TASK")
    if per_task and started_by_slurm():  # each rank is a task
        return min(cpus, int(per_task))
    return max(1, min(cpus, int(per_task or cpus)) // max(1, ranks_here))
