"""A command's part among its peers, from their meeting to their parting."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

from rs_lightning.errors import Interrupted, RankFailure
from rs_lightning.jobs.cluster import place_among_commands
from rs_lightning.jobs.settings import Job
from rs_lightning.launch.peers import Peers
from rs_lightning.launch.processes import refuse_windows, supervise

_teams: list[list[Peers]] = []  # for each open `teamwork`, the peers once they have met


class _Dismissed(BaseException):
    """Takes a command out of Hydra's sweep, which a failure would not end. Holds the error to exit with, if any."""


@contextmanager
def teamwork() -> Iterator[None]:
    """The outermost use lasts as long as the team: a whole command, or one job in a launcher's worker."""
    if _teams:
        yield
        return
    met: list[Peers] = []
    _teams.append(met)
    status = 1
    try:
        yield
        status = 0
    except _Dismissed as dismissed:
        if dismissed.args:
            sys.exit(*dismissed.args)
    except SystemExit as stop:
        status = 1 if isinstance(stop.code, str) else stop.code or 0
        for peers in met:
            peers.report(stop)
        if met and isinstance(stop.code, str):  # said first, since torchrun kills all once a follower has failed
            print(stop.code, file=sys.stderr, flush=True)
            sys.exit(1)
        raise
    finally:
        _teams.clear()
        if met and met[0].index == 0:
            with suppress(RankFailure):
                met[0].announce({"status": status})


def join(trainer: Mapping[str, Any]) -> Peers | None:
    """The peers that this command leads, if it has any. One that follows does not return."""
    index, count = place_among_commands(trainer)
    if count == 1:
        return None
    refuse_windows()
    (met,) = _teams
    try:
        if not met:
            met.append(Peers(index, count))
        return met[0] if index == 0 else _follow(met[0])
    except RankFailure as error:
        raise _Dismissed(str(error)) from error


def _follow(peers: Peers) -> NoReturn:
    while "job" in (message := peers.hear()):
        job = Job(**message["job"] | {"directory": Path(message["job"]["directory"])})
        with suppress(RankFailure):  # the leader shows it
            supervise(job, peers, message["port"])
    if message["status"] > 128:
        raise Interrupted(message["status"] - 128)
    if message["status"]:
        raise _Dismissed("Error: The command failed. Its first rank's output says why.")
    raise _Dismissed
