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

from rs_lightning.errors import InputError, Interrupted, RankFailure
from rs_lightning.jobs.cluster import is_distributed, node_rank, started_by_slurm
from rs_lightning.jobs.settings import Job

_SECONDS_TO_SAVE = 120
_SECONDS_TO_EXIT = 3
_STOPPED_BY = {code: number for number in (signal.SIGTERM, signal.SIGINT) for code in (128 + number, -number)}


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
                    [sys.executable, "-m", "rs_lightning.launch.rank"],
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


def _environment(trainer: Mapping[str, Any], count: int) -> dict[str, str]:
    nodes = trainer.get("num_nodes") or 1
    environment = {"OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // count)), **os.environ}
    environment |= {"NODE_RANK": str(node_rank(trainer)), "WORLD_SIZE": str(nodes * count)}
    if nodes == 1:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    return environment
