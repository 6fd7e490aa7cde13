"""Following a Hydra sweep: its plan, each job's outcome, and the closing summary."""

import os
import re
import shlex
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.utils import get_object
from omegaconf import DictConfig

from rs_lightning.commands.search import print_best
from rs_lightning.errors import Interrupted, error_message
from rs_lightning.stored.records import Record, read_record, record_path, record_paths

_SECONDS_TO_REQUEUE = 600


@dataclass(frozen=True)
class Sweep:
    path: Path
    planned: list[list[str]]  # each job's overrides
    objective: str | None  # of a search

    def conclude(self) -> None:
        """List the jobs that did not finish, and exit non-zero for them."""
        failures = self._summarize()
        if self.objective:  # a search expects some trials to fail
            print(failures, end="\n" * bool(failures), file=sys.stderr)
            print_best(self.path, self.objective)
        elif failures:
            sys.exit(failures)

    def explain_lost_job(self, error: Exception) -> str:
        return (
            "Error: The launcher lost a job, which was killed, cancelled, or out of time or memory. Jobs that it "
            f"submitted go on. It says: {' '.join(str(error).splitlines()[:2])}\n{self._summarize()}"
        )

    def _summarize(self) -> str:
        """Print the count of finished jobs, and return the list of the others."""
        paths = [record_path(self.path, overrides) for overrides in self.planned] or record_paths(self.path)
        records = [read_record(path) for path in paths]
        failed = [record for record in records if record.status != "done"]
        print(f"\n{len(records) - len(failed)} of {len(records)} jobs finished.")
        print(f"For the comparison: rs-report {shlex.quote(str(self.path))}")
        if not failed:
            return ""
        lines = [f"  {' '.join(record.overrides)}\n    {record.error or record.status}" for record in failed]
        again = f"To run these alone, repeat the command with {override('hydra.sweep.dir', self.path)}"
        return "\n".join([f"{len(failed)} failed:", *lines, *[again] * (not self.objective)])


@contextmanager
def recorded(sweep: Path, overrides: Sequence[str]) -> Iterator[Callable[[Path], None]]:
    """Keep a job's record, and keep its failure from stopping the sweep. Yields a way to note its directory."""
    directory: str | None = None

    def note(status: str, error: str | None = None) -> None:
        Record(list(overrides), status, directory, error).write(sweep)

    def place(path: Path) -> None:
        nonlocal directory
        directory = os.path.relpath(path.resolve(), sweep)
        note("running")

    print(f"\nJob {' '.join(overrides)}")
    try:
        yield place
    except Interrupted as interrupted:
        with suppress(OSError):
            note("interrupted")
        print(f"Stopped. To resume, repeat the command with {override('hydra.sweep.dir', sweep)}", file=sys.stderr)
        if interrupted.signal_number == signal.SIGTERM and os.environ.get("SUBMITIT_EXECUTOR") == "slurm":
            # SLURM preempts with SIGTERM first. submitit requeues on the signal that follows, and scancel kills.
            time.sleep(_SECONDS_TO_REQUEUE)
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and _raised_by_submitit(error):
            note("interrupted")
            raise
        text = error_message(error) if isinstance(error, Exception) else f"Error: the job called exit({error.code!r})."
        print(text, file=sys.stderr)
        note("failed", text.splitlines()[-1])
    else:
        note("done")


def quoted(path: Path) -> str:
    """A path as the value of an override."""
    plain = re.fullmatch(r"[\w/.-]+", str(path), re.ASCII)
    return str(path) if plain else QuotedString(str(path), Quote.double).with_quotes()


def override(key: str, path: Path) -> str:
    """`key=path` as it must be typed: quoted for Hydra, and then for the shell."""
    return shlex.quote(f"{key}={quoted(path)}")


def plan(config: DictConfig, loader: ConfigLoader) -> list[list[str]]:
    """Each job's overrides. A sweeper that searches chooses them as it goes, so it has no plan."""
    # Private to Hydra. Without it, jobs are recorded only as they start.
    split = getattr(get_object(config.hydra.sweeper._target_), "split_arguments", None)
    if split is None:
        return []
    swept = [f"{key}={values}" for key, values in (config.hydra.sweeper.params or {}).items()]
    groups = OverridesParser.create(loader).parse_overrides([*swept, *config.hydra.overrides.task])
    return [job for batch in split(groups, None) for job in batch]


def _raised_by_submitit(error: SystemExit) -> bool:
    """Its signal handler requeues a preempted job, and then exits from wherever the job stands."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(module.startswith("submitit.") for module in modules)
