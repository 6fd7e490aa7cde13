"""A sweep's record of each job. They are files, since a launcher may run the jobs on other machines."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from rs_lightning.errors import InputError
from rs_lightning.stored.files import read_json, write_json

_FORMAT = 1


@dataclass
class Record:
    overrides: list[str]
    status: str  # pending, running, interrupted, failed or done
    directory: str | None = None  # relative to the sweep
    error: str | None = None

    def write(self, sweep: Path) -> None:
        write_json(record_path(sweep, self.overrides), {"format": _FORMAT, **asdict(self)})


def record_path(sweep: Path, overrides: Sequence[str]) -> Path:
    return sweep / "jobs" / f"{hashlib.sha256(repr(sorted(overrides)).encode()).hexdigest()[:16]}.json"


def record_paths(sweep: Path) -> list[Path]:
    return sorted((sweep / "jobs").glob("[!.]*.json"))


def read_record(path: Path) -> Record:
    stored = read_json(path, _FORMAT)
    overrides, status, directory = stored.get("overrides"), stored.get("status"), stored.get("directory")
    if not (isinstance(overrides, list) and isinstance(status, str) and isinstance(directory, str | None)):
        raise InputError(f"{path} lacks its overrides, status or directory.")
    error = str(stored["error"]) if stored.get("error") else None
    return Record([str(word) for word in overrides], status, Path(directory).as_posix() if directory else None, error)


def record_plan(sweep: Path, planned: Sequence[list[str]]) -> None:
    """Mark the planned jobs that have not finished as pending."""
    for path in record_paths(sweep):
        if _status(path) == "pending":  # an earlier plan's, perhaps with a typo
            path.unlink()
    for overrides in planned:
        if _status(record_path(sweep, overrides)) != "done":
            Record(overrides, "pending").write(sweep)


def _status(path: Path) -> str | None:
    with suppress(InputError):  # a missing or damaged record is written afresh
        return read_record(path).status
    return None
