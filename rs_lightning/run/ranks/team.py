"""A command's part among its peers: the first leads every job, and the others follow it to the end."""

import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from rs_lightning.config.settings import TrainerGroup
from rs_lightning.errors import InputError, Interrupted, RankFailure
from rs_lightning.run.ranks.cluster import is_distributed, place_among_commands, started_as_rank
from rs_lightning.run.ranks.peers import Peers
from rs_lightning.run.ranks.processes import supervise
from rs_lightning.run.ranks.work import Job, work


@contextmanager
def team(trainer: TrainerGroup) -> Iterator[Peers | None]:
    """Yield the peers that this command leads, if it has any. A command that follows exits from here."""
    index, count = place_among_commands(trainer)
    if count == 1:
        yield None
        return
    peers = Peers(index, count)
    if index > 0:
        _follow(peers)
    status = 1
    try:
        yield peers
        status = 0
    except SystemExit as stop:
        peers.report(stop)
        if isinstance(stop.code, str):  # said first, since torchrun kills all once a follower has failed
            print(stop.code, file=sys.stderr, flush=True)
            sys.exit(1)
        status = stop.code or 0
        raise
    finally:
        with suppress(RankFailure):
            peers.announce({"status": status})


def lead(job: Job, peers: Peers | None) -> dict[str, Any]:
    """Run a job in this process, or on its ranks, and return its result."""
    trainer = job.config.trainer
    commands = place_among_commands(trainer)[1]
    if commands > 1 and (peers is None or peers.count != commands):
        raise InputError(
            f"This job needs {commands} commands that started together. Under torchrun, under srun or on several "
            "nodes, use no launcher, and sweep neither trainer, trainer.devices nor trainer.num_nodes."
        )
    if commands == 1 and (started_as_rank() or not is_distributed(trainer)):
        result = work(job)
    else:
        port, peers = _free_port(), peers if commands > 1 else None
        if peers:
            peers.announce({"job": job.message(), "port": port})
        result = supervise(job, peers, port)
    assert result is not None
    return result


def _follow(peers: Peers) -> NoReturn:
    while "job" in (message := peers.hear()):
        with suppress(RankFailure):  # the leader shows it
            supervise(Job.from_message(message["job"]), peers, message["port"])
    if message["status"] > 128:
        raise Interrupted(message["status"] - 128)
    sys.exit("Error: The command failed. Its first rank's output says why." if message["status"] else 0)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
