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
from rs_lightning.jobs.cluster import node_rank, place_among_commands, started_as_rank, started_by_slurm
from rs_lightning.jobs.settings import Job
from rs_lightning.launch.peers import Peers

_SECONDS_TO_SAVE = 120
_SECONDS_TO_EXIT = 3
_STOPPED_BY = {code: number for number in (signal.SIGTERM, signal.SIGINT) for code in (128 + number, -number)}


def refuse_windows() -> None:
    if sys.platform == "win32":
        raise InputError(
            "Several ranks are not supported on Windows, which lacks process groups and signals. Use WSL, or one "
            "device with trainer=default."
        )


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def as_message(job: Job) -> dict[str, Any]:
    return asdict(job) | {"directory": str(job.directory)}


def supervise(job: Job, peers: Peers | None, port: int) -> None:
    """Run this command's ranks to their end. If any rank fails or a signal comes, stop all, and raise the first cause.

    The job's ranks meet at `port`.
    """
    ranks: dict[int, subprocess.Popen[bytes]] = {}
    with tempfile.TemporaryDirectory() as errors:
        try:
            for rank, environment in _environments(job.config["trainer"], port).items():
                # A session of its own: Ctrl-C reaches a rank once, through this process.
                process = subprocess.Popen(
                    [sys.executable, "-m", "rs_lightning.launch.rank"],
                    stdin=subprocess.PIPE,
                    env=environment,
                    start_new_session=True,
                )
                ranks[rank] = process
                assert process.stdin is not None
                message = as_message(job) | {"rank": rank, "errors": errors, "path": sys.path}
                process.stdin.write(f"{json.dumps(message)}\n".encode())
                process.stdin.flush()
            _watch(ranks, Path(errors), peers)
        except Interrupted as interrupted:
            if peers:
                peers.report(interrupted)
            _stop(ranks, interrupted.signal_number, _SECONDS_TO_SAVE)
            raise
        except Exception as error:
            if peers:
                peers.report(error)
            _stop(ranks, signal.SIGTERM, _SECONDS_TO_EXIT)
            if peers:
                peers.check()  # the cause may lie with another command's rank
            raise
        finally:
            for process in ranks.values():
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)  # with its loader's workers
                with suppress(OSError):
                    process.communicate()


def _watch(ranks: Mapping[int, subprocess.Popen[bytes]], errors: Path, peers: Peers | None) -> None:
    while not any(codes := [process.poll() for process in ranks.values()]) and not any(errors.glob("*.txt")):
        if None not in codes:
            return
        if peers:
            peers.check()
        time.sleep(0.05)
    if stopped := next((_STOPPED_BY[code] for code in codes if code in _STOPPED_BY), None):
        raise Interrupted(stopped)
    # A rank's failure makes the others fail too. Reports are named by their time, so the first is the cause.
    reports = sorted(errors.glob("*.txt"))
    ended = zip(ranks, codes, strict=True)
    killed = next((f"Rank {rank} was killed by signal {-code}." for rank, code in ended if code and code < 0), None)
    if killed or not reports:
        raise RankFailure(
            f"Error: {killed or f'The ranks exited with {codes}.'} Check the system's log and its memory."
        )
    raise RankFailure(reports[0].read_text(encoding="utf-8"))


def _stop(ranks: Mapping[int, subprocess.Popen[bytes]], number: int, seconds: float) -> None:
    for process in ranks.values():
        process.send_signal(number)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and None in (codes := [process.poll() for process in ranks.values()]):
        if any(codes):  # once a rank has gone, the rest have saved or never will
            deadline = min(deadline, time.monotonic() + 5 * _SECONDS_TO_EXIT)
        try:
            time.sleep(0.05)
        except Interrupted as again:
            # A cluster's SIGTERM may reach this command after the news of it has. A second Ctrl-C stops at once.
            if not again.signal_number == number == signal.SIGTERM or seconds != _SECONDS_TO_SAVE:
                raise


def _environments(trainer: Mapping[str, Any], port: int) -> dict[int, dict[str, str]]:
    """By global rank, for each rank that this command starts."""
    count, nodes = 1 if started_as_rank() else _device_count(trainer), trainer.get("num_nodes") or 1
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


def _device_count(trainer: Mapping[str, Any]) -> int:
    devices = trainer.get("devices") or 1
    if isinstance(devices, list):
        return len(devices)
    if str(devices) in ("auto", "-1"):
        import torch

        return 1 if trainer.get("accelerator") == "cpu" else max(1, torch.cuda.device_count())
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
