"""Starts and watches a job's ranks on this node.

Lightning would start them by repeating the command line, which in a sweep repeats the whole sweep, and it does not
notice a rank that dies. Here each rank is a process that reads its one job from standard input and knows no Hydra.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rs_lightning.errors import InputError, Interrupted
from rs_lightning.runs.settings import Job

_SECONDS_TO_SAVE = 120
_SECONDS_TO_EXIT = 3
_STOPPED_BY = {code: number for number in (signal.SIGTERM, signal.SIGINT) for code in (128 + number, -number)}


class RankFailure(Exception):
    """Carries the message or traceback of the first rank to fail."""


def is_distributed(trainer: Mapping[str, Any]) -> bool:
    devices = trainer.get("devices") or 1
    several = len(devices) > 1 if isinstance(devices, list) else str(devices) != "1"
    return several or (trainer.get("num_nodes") or 1) > 1 or trainer.get("strategy") not in (None, "auto")


def started_by_slurm() -> bool:
    """Whether srun runs several tasks on each node, one per device."""
    tasks, nodes = (int(os.environ.get(f"SLURM_STEP_NUM_{what}", 1)) for what in ("TASKS", "NODES"))
    return tasks > nodes and "LOCAL_RANK" not in os.environ


def leads(trainer: Mapping[str, Any]) -> bool:
    """Whether this process is rank 0 or starts it."""
    if not is_distributed(trainer):
        return True
    if started_by_slurm() or "RANK" in os.environ:
        return int(os.environ["SLURM_PROCID" if started_by_slurm() else "RANK"]) == 0
    return _node(trainer) == 0 and int(os.environ.get("LOCAL_RANK", 0)) == 0


def to_start(trainer: Mapping[str, Any]) -> int | None:
    """The number of ranks to start here. None if this process trains: alone, or as a rank of torchrun or srun."""
    if not is_distributed(trainer) or "LOCAL_RANK" in os.environ or started_by_slurm():
        return None
    devices = trainer.get("devices") or 1
    if isinstance(devices, list):
        return len(devices)
    if str(devices) in ("auto", "-1"):
        import torch

        return 1 if trainer.get("accelerator") == "cpu" else max(1, torch.cuda.device_count())
    if not str(devices).isdigit():
        raise InputError(f"trainer.devices must be a count, a list such as [0,2], or auto. Got {devices!r}.")
    return int(devices)


def supervise(job: Job, count: int) -> None:
    """Run the ranks to their end. If one fails or a signal comes, stop all, and raise what happened first."""
    environment = _environment(job.config["trainer"], count)
    ranks: list[subprocess.Popen[bytes]] = []
    with tempfile.TemporaryDirectory() as errors:
        message = json.dumps(asdict(job) | {"directory": str(job.directory), "errors": errors, "path": sys.path})
        try:
            for index in range(count):
                rank = int(environment["NODE_RANK"]) * count + index
                # A session of its own: Ctrl-C reaches a rank once, through this process.
                process = subprocess.Popen(
                    [sys.executable, "-m", "rs_lightning.runs.rank"],
                    stdin=subprocess.PIPE,
                    env=environment | {"LOCAL_RANK": str(index), "RANK": str(rank)},
                    start_new_session=True,
                )
                ranks.append(process)
                assert process.stdin is not None
                process.stdin.write(f"{message}\n".encode())
                process.stdin.flush()
            _watch(ranks, Path(errors))
        except Interrupted as interrupted:
            _stop(ranks, interrupted.signal_number, _SECONDS_TO_SAVE)
            raise
        finally:
            for process in ranks:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)  # with its loader's workers
                with suppress(OSError):
                    process.communicate()


def _watch(ranks: list[subprocess.Popen[bytes]], errors: Path) -> None:
    while not any(codes := [process.poll() for process in ranks]) and not any(errors.glob("*.txt")):
        if None not in codes:
            return
        time.sleep(0.05)
    if stopped := next((_STOPPED_BY[code] for code in codes if code in _STOPPED_BY), None):
        raise Interrupted(stopped)
    # A rank's failure makes its peers fail too. Reports are named by their time, so the first is the cause.
    reports = sorted(errors.glob("*.txt"))
    killed = next((f"Rank {rank} was killed by signal {-c}." for rank, c in enumerate(codes) if c and c < 0), None)
    _stop(ranks, signal.SIGTERM, _SECONDS_TO_EXIT)
    if killed or not reports:
        raise RankFailure(
            f"Error: {killed or f'The ranks exited with {codes}.'} Check the system's log and its memory."
        )
    raise RankFailure(reports[0].read_text(encoding="utf-8"))


def _stop(ranks: list[subprocess.Popen[bytes]], number: int, seconds: float) -> None:
    for process in ranks:
        process.send_signal(number)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and None in (codes := [process.poll() for process in ranks]):
        if any(codes):  # once a rank has gone, the rest have saved or never will
            deadline = min(deadline, time.monotonic() + 5 * _SECONDS_TO_EXIT)
        time.sleep(0.05)


def _node(trainer: Mapping[str, Any]) -> int:
    if (trainer.get("num_nodes") or 1) == 1:
        return 0
    node = os.environ.get("NODE_RANK", os.environ.get("SLURM_NODEID"))
    if node is None or not {"MASTER_ADDR", "MASTER_PORT"} <= set(os.environ):
        raise InputError("Several nodes need MASTER_ADDR, MASTER_PORT and NODE_RANK in each node's environment.")
    return int(node)


def _environment(trainer: Mapping[str, Any], count: int) -> dict[str, str]:
    nodes = trainer.get("num_nodes") or 1
    environment = {"OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // count)), **os.environ}
    environment |= {"NODE_RANK": str(_node(trainer)), "WORLD_SIZE": str(nodes * count)}
    if nodes == 1:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    return environment
