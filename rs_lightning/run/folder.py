"""What the stages know of a run's directory."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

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

    def within(self, *names: str) -> Self:
        """For one of a run's several networks. The saved model may be another's, so it has only its checkpoints."""
        return replace(self, path=self.path.joinpath(*names), progress=Progress([], False, None, None))
