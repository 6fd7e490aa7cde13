"""One job from start to end: claim the directory, then skip, mend, resume or train, on one process or several."""

import math
import shutil
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rs_lightning.errors import error_message
from rs_lightning.files import read_json, write_json, write_text
from rs_lightning.jobs.cluster import is_distributed, started_as_rank
from rs_lightning.jobs.directory import ERROR, RESULT, claimed
from rs_lightning.jobs.finished import earlier_ending, ending_of, lost_files, readable_result, record_finish
from rs_lightning.jobs.settings import RESULT_FORMAT, Job
from rs_lightning.launch import processes
from rs_lightning.launch.peers import Peers


def complete(job: Job, settings: dict[str, Any], peers: Peers | None) -> dict[str, Any]:
    """The job's result."""
    # A sweep's twin jobs (softmax at two values of C) may start together. The later waits, and finds the result.
    with claimed(job.directory, job.config, settings, wait=job.sweep is not None) as run_id:
        ending, lost = earlier_ending(job.directory), lost_files(job.directory)
        if not lost:
            print("These settings have already finished here, so their result is kept.")
            return read_json(job.directory / RESULT, RESULT_FORMAT)
        if ending:
            print(f"These settings have finished here, so the run mends what is lost or changed: {', '.join(lost)}")
        _keep_aside(job.directory, lost)
        earlier = readable_result(job.directory)
        try:
            _train(replace(job, run_id=run_id), peers)
        except Exception as error:
            with suppress(OSError):
                write_text(job.directory / ERROR, error_message(error))
            raise
        result = read_json(job.directory / RESULT, RESULT_FORMAT)
        if ending:
            _compare(job.directory, ending, earlier, result)
        record_finish(job.directory, result)
        return result


def _keep_aside(directory: Path, lost: list[str]) -> None:
    """A changed file may hold its owner's edits. A damaged result must not mark the run as finished."""
    for path in (directory / name for name in lost):
        if path.exists() and not path.is_symlink() and path.resolve().is_relative_to(directory.resolve()):
            (shutil.move if path.name == RESULT else shutil.copy)(path, path.with_suffix(".damaged"))


def _compare(directory: Path, ending: dict[str, Any], earlier: dict[str, Any] | None, result: dict[str, Any]) -> None:
    before, after = ending["nll"], ending_of(result)["nll"]
    if math.isclose(before, after, rel_tol=1e-5, abs_tol=1e-7):
        return
    kept = ""
    if earlier:
        write_json(path := directory / "result.earlier.json", earlier)
        kept = f" Its first result is kept in {path}."
    print(
        f"Warning: The mended run gives another result: its test NLL was {before:.6g}, and is {after:.6g}. The code, "
        f"the libraries or the machine differ, or training is not deterministic.{kept}",
        file=sys.stderr,
    )


def _train(job: Job, peers: Peers | None) -> None:
    if peers is None and (started_as_rank() or not is_distributed(job.config["trainer"])):
        from rs_lightning.runs.run import run

        run(job)
        return
    processes.refuse_windows()
    port = processes.free_port()
    if peers:
        peers.announce({"job": processes.as_message(job), "port": port})
    processes.supervise(job, peers, port)
