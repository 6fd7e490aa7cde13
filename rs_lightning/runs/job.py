"""One job from start to end: claim the directory, skip or resume, train on one process or several."""

import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from rs_lightning.errors import InputError, Interrupted
from rs_lightning.files import read_json, write_text
from rs_lightning.runs import processes
from rs_lightning.runs.directory import ERROR, RESULT, claimed
from rs_lightning.runs.settings import RESULT_FORMAT, Job


def complete(job: Job, settings: dict[str, Any]) -> dict[str, Any] | None:
    """The job's result, which only the first node's first process receives."""
    if not processes.leads(job.config["trainer"]):
        if not (job.directory / RESULT).exists():
            _train(job)
        return None
    # A sweep's twin jobs (softmax at two values of C) may start together. The later waits, and finds the result.
    with claimed(job.directory, job.config, settings, wait=job.sweep is not None) as run_id:
        if (result := _finished(job)) is not None:
            print("These settings have already finished here, so their result is kept.")
            return result
        try:
            _train(replace(job, run_id=run_id))
        except Exception as error:
            with suppress(OSError):
                write_text(job.directory / ERROR, describe(error))
            raise
        return read_json(job.directory / RESULT, RESULT_FORMAT)


def describe(error: Exception) -> str:
    """A message for what users can mend, and a traceback for the rest."""
    if isinstance(error, InputError):
        return f"Error: {error}"
    if isinstance(error, OSError) and error.strerror:
        return f"Error: {error}. Check the path, its permissions and the free space, then repeat the command."
    if isinstance(error, processes.RankFailure):
        return str(error)
    return "".join(traceback.format_exception(error)).rstrip()


@contextmanager
def exiting_on_signals() -> Iterator[None]:
    """Outside the training loop there is nothing to save, so a signal unwinds at once."""

    def stop(number: int, frame: object) -> None:
        raise Interrupted(number)

    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _finished(job: Job) -> dict[str, Any] | None:
    path = job.directory / RESULT
    if not path.exists():
        return None
    try:
        return read_json(path, RESULT_FORMAT)
    except InputError as error:
        if not isinstance(error.__cause__, ValueError):
            raise
    path.replace(path.with_suffix(".damaged"))  # the checkpoints can give it again
    return None


def _train(job: Job) -> None:
    if (count := processes.to_start(job.config["trainer"])) is not None:
        processes.supervise(job, count)
        return
    from rs_lightning.runs.run import run

    run(job)
