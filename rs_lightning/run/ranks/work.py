"""One process's work on a job."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from rs_lightning.config.settings import Config
from rs_lightning.display.terminal import show_warning
from rs_lightning.errors import InputError
from rs_lightning.run.folder import Folder
from rs_lightning.run.ranks.cluster import is_distributed, leads
from rs_lightning.stored.finished import Progress


@dataclass(frozen=True)
class Job:
    config: Config
    folder: Folder

    def message(self) -> dict[str, Any]:
        """As JSON values, so that nothing from the network is unpickled."""
        return {"config": self.config.plain(), "folder": asdict(self.folder) | {"path": str(self.folder.path)}}

    @classmethod
    def from_message(cls, message: dict[str, Any]) -> Self:
        folder = message["folder"]
        typed = {"path": Path(folder["path"]), "progress": Progress(**folder["progress"])}
        return cls(Config.of(message["config"]), Folder(**folder | typed))


def work(job: Job) -> dict[str, Any] | None:
    """Run the pipeline in a process that is ours to set up. The first rank returns the result."""
    import torch
    from lightning.pytorch.utilities import rank_zero_only

    from rs_lightning.run.pipeline import run

    if torch.are_deterministic_algorithms_enabled():  # left on by the sweep's previous job
        torch.use_deterministic_algorithms(False)
    torch.backends.cudnn.benchmark = False
    torch.backends.cudnn.deterministic = not job.config.trainer.benchmark  # the same seed gives the same result
    if not is_distributed(job.config.trainer):
        # Lightning has read srun's task number, and its loggers would write nothing.
        rank_zero_only.rank = 0  # type: ignore[attr-defined]
    with _plain_output(leads(job.config.trainer)), _explaining_determinism():
        outcome = run(job.config, job.folder)
    return outcome.result if outcome else None


@contextmanager
def _explaining_determinism() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        operation, found, _ = str(error).partition(" does not have a deterministic implementation")
        if not found:
            raise
        raise InputError(
            f"This model uses {operation}, which torch cannot run deterministically on this device. "
            "Set trainer.deterministic=warn, which holds for every other operation."
        ) from error


@contextmanager
def _plain_output(first: bool) -> Iterator[None]:
    """Warnings as single lines from rank 0, without Lightning's advice on choices that the run has made itself."""
    from lightning.pytorch.utilities.warnings import PossibleUserWarning

    for name in ("lightning.pytorch", "lightning.fabric", "lightning.pytorch.utilities.rank_zero"):
        logging.getLogger(name).setLevel(logging.WARNING)
    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", category=FutureWarning, module="lightning|torch")
        warnings.filterwarnings("ignore", "Glyph .* missing|.*Total length of `list`|.*but have no `val_dataloader`")
        if not first:
            warnings.simplefilter("ignore")
        yield
