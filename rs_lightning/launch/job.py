"""One job from start to end: claim the directory, skip or resume, train on one process or several."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from rs_lightning.errors import InputError, error_message
from rs_lightning.files import read_json, write_text
from rs_lightning.jobs.cluster import leads
from rs_lightning.jobs.directory import ERROR, RESULT, claimed
from rs_lightning.jobs.settings import RESULT_FORMAT, Job
from rs_lightning.launch import processes


def complete(job: Job, settings: dict[str, Any]) -> dict[str, Any] | None:
    """The job's result, which only the first node's first process receives."""
    if not leads(job.config["trainer"]):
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
                write_text(job.directory / ERROR, error_message(error))
            raise
        return read_json(job.directory / RESULT, RESULT_FORMAT)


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
