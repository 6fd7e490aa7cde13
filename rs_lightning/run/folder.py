"""What the stages know of a run's directory."""

from dataclasses import dataclass
from pathlib import Path

from rs_lightning.stored.finished import Progress


@dataclass(frozen=True)
class Folder:
    """A directory that the command has claimed. It looked once, so that every rank knows the same of it."""

    path: Path
    run_id: str
    progress: Progress
    name: str  # for people: the settings that were typed
    sweep: str | None
    began_earlier: bool  # under one of the first two releases
