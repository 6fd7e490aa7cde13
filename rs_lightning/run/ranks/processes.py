"""Starts and watches a job's ranks on this node.

Lightning would start them by repeating the command line, which in a sweep repeats the whole sweep, and it does not
notice a rank that dies. torch's elastic launcher kills ranks 30 seconds after a signal, however large their
checkpoint, and it takes over SIGHUP, which ends a run under nohup.
"""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.process import BaseProcess
from multiprocessing.queues import SimpleQueue
from typing import Any

from rs_lightning.errors import InputError, Interrupted, RankFailure, error_message, exiting_on_signals
from rs_lightning.run.ranks.cluster import rank_environments
from rs_lightning.run.ranks.peers import Peers
from rs_lightning.run.ranks.work import Job, work

_SECONDS_TO_SAVE = 120
_SECONDS_TO_EXIT = 3
_ADVICE = "Check the system's log and its memory."
_STOPPED_BY = {code: number for number in (signal.SIGTERM, signal.SIGINT) for code in (128 + number, -number)}


def supervise(job: Job, peers: Peers | None, port: int) -> dict[str, Any] | None:
    """Run this command's ranks, which meet at `port`, and return the first rank's result if it is among them.

    If any rank fails or a signal comes, stop all, and raise the first cause.
    """
    if sys.platform == "win32":
        raise InputError(
            "Several ranks are not supported on Windows, which lacks process groups and signals. Use WSL, or one "
            "device with trainer=default."
        )
    if multiprocessing.get_start_method(allow_none=True) == "loky":  # joblib's own, which a rank would not know
        multiprocessing.set_start_method(None, force=True)
    context = multiprocessing.get_context("spawn")
    outcomes: SimpleQueue = context.SimpleQueue()
    ranks: dict[int, BaseProcess] = {}
    try:
        for rank, environment in rank_environments(job.config.trainer, port).items():
            process = context.Process(target=_be_rank, args=(rank, environment, job, outcomes))
            process.start()
            ranks[rank] = process
        return _watch(ranks, outcomes, peers)
    except (Interrupted, Exception) as error:
        if peers:
            peers.report(error)
        if isinstance(error, Interrupted):
            _stop(ranks, error.signal_number, _SECONDS_TO_SAVE)
        else:
            _stop(ranks, signal.SIGTERM, _SECONDS_TO_EXIT)
            if peers:
                peers.check()  # the cause may lie with another command's rank
        raise
    finally:
        for started in ranks.values():
            assert started.pid
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(started.pid, signal.SIGKILL)  # with its loader's workers
            started.kill()
            started.join()


def _be_rank(rank: int, environment: dict[str, str], job: Job, outcomes: SimpleQueue) -> None:
    os.setsid()  # so Ctrl-C reaches a rank once, through its supervisor
    threading.Thread(target=_die_with_supervisor, daemon=True).start()
    os.environ.clear()
    os.environ.update(environment)
    multiprocessing.set_start_method(None, force=True)  # a loader's workers start as they do in a single process
    with exiting_on_signals():
        try:
            if (result := work(job)) is not None:
                outcomes.put(result)
        except Exception as error:
            where = "" if isinstance(error, InputError) else f"Rank {rank} failed:\n"
            outcomes.put(RankFailure(where + error_message(error)))
            sys.exit(1)


def _die_with_supervisor() -> None:
    if supervisor := multiprocessing.parent_process():
        supervisor.join()
        os.killpg(0, signal.SIGKILL)


def _watch(ranks: Mapping[int, BaseProcess], outcomes: SimpleQueue, peers: Peers | None) -> dict[str, Any] | None:
    """A rank's end makes the others fail too, so a signal counts before their reports, and the first report is kept."""
    result = None
    while True:
        reported = None if outcomes.empty() else outcomes.get()
        codes = {rank: process.exitcode for rank, process in ranks.items()}
        for rank, code in codes.items():
            if code in _STOPPED_BY:
                raise Interrupted(_STOPPED_BY[code])
            if code and code < 0:
                raise RankFailure(f"Error: Rank {rank} was killed by signal {-code}. {_ADVICE}")
        if isinstance(reported, RankFailure):
            raise reported
        result = reported or result
        if outcomes.empty() and any(codes.values()):
            raise RankFailure(f"Error: The ranks exited with {list(codes.values())}. {_ADVICE}")
        if outcomes.empty() and None not in codes.values():
            return result
        if peers:
            peers.check()
        time.sleep(0.05)


def _stop(ranks: Mapping[int, BaseProcess], number: int, seconds: float) -> None:
    for process in ranks.values():
        if process.pid and process.is_alive():
            os.kill(process.pid, number)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and None in (codes := [process.exitcode for process in ranks.values()]):
        if any(codes):  # once a rank has gone, the rest have saved or never will
            deadline = min(deadline, time.monotonic() + 5 * _SECONDS_TO_EXIT)
        try:
            time.sleep(0.05)
        except Interrupted as again:
            # A cluster's SIGTERM may reach this command after the news of it has. A second Ctrl-C stops at once.
            if not again.signal_number == number == signal.SIGTERM or seconds != _SECONDS_TO_SAVE:
                raise
