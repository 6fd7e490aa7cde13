"""A run in its directory: claim that, then keep the result that is there, or run the pipeline on each rank."""

import math
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rs_lightning.config.settings import Config
from rs_lightning.errors import error_message
from rs_lightning.run.folder import Folder
from rs_lightning.run.ranks.peers import Peers
from rs_lightning.run.ranks.team import lead
from rs_lightning.run.ranks.work import Job
from rs_lightning.stored.directory import ERROR, RESULT, RESULT_FORMAT, claimed, earlier_configs
from rs_lightning.stored.files import read_json, write_json, write_text
from rs_lightning.stored.finished import keep_aside, read_progress, readable_result, with_scored_mixes


def complete(
    config: Config, identity: Mapping[str, Any], path: Path, *, name: str, sweep: str | None, peers: Peers | None
) -> dict[str, Any]:
    """The run's result. `name` and `sweep` are for its tracker."""
    # A sweep's twin jobs (softmax at two values of C) may start together. The later waits, and finds the result.
    with claimed(path, config, identity, wait=sweep is not None) as run_id:
        progress = read_progress(path)
        config, more_mixes = with_scored_mixes(config, readable_result(path))
        if not (progress.lost or more_mixes):
            print("These settings have already finished here, so their result is kept.")
            return read_json(path / RESULT, RESULT_FORMAT)
        if progress.training and progress.lost:
            lost = ", ".join(progress.lost)
            print(f"These settings have finished here, so the run mends what is lost or changed: {lost}")
        keep_aside(path, progress.lost)
        earlier = readable_result(path)
        folder = Folder(path, run_id, progress, name, sweep, began_earlier=bool(earlier_configs([path])))
        try:
            result = lead(Job(config, folder), peers)
        except Exception as error:
            with suppress(OSError):
                write_text(path / ERROR, error_message(error))
            raise
        if progress.nll is not None:
            _compare(path, progress.nll, result["test"]["trained"]["nll"], earlier)
        return result


def _compare(path: Path, before: float, after: float, earlier: dict[str, Any] | None) -> None:
    if math.isclose(before, after, rel_tol=1e-5, abs_tol=1e-7):
        return
    kept = ""
    if earlier:
        write_json(path / "result.earlier.json", earlier)
        kept = f" Its first result is kept in {path / 'result.earlier.json'}."
    print(
        f"Warning: The mended run gives another result: its test NLL was {before:.6g}, and is {after:.6g}. The code, "
        f"the libraries or the machine differ, or training is not deterministic.{kept}",
        file=sys.stderr,
    )
