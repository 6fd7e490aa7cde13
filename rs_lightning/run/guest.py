"""A run inside somebody else's program, which it leaves as it found it."""

import logging
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from rs_lightning.numerics.random_stream import borrowed_stream
from rs_lightning.numerics.ranks import apart_from_ranks

_TALKATIVE = ("pytorch.utilities.rank_zero", "fabric.utilities.rank_zero", "pytorch.accelerators.cuda")


def guest_settings(device: torch.device) -> dict[str, Any]:
    return {
        "trainer.accelerator": device.type,
        "trainer.devices": None if device.index is None else [device.index],
        # Under SLURM, Lightning resumes any hpc_ckpt file in this folder, by default the working directory.
        "trainer.default_root_dir": os.devnull,
    }


@contextmanager
def as_a_guest(device: torch.device) -> Iterator[None]:
    """The run is silent, joins no other process, and gives the random streams back. Ctrl-C is a KeyboardInterrupt."""
    gpus = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)  # seeding torch seeds them all
    # Lightning makes its GPU the current one, and leaves it so.
    current = torch.cuda.device(device) if device.type == "cuda" else nullcontext()
    try:
        with borrowed_stream(gpus), apart_from_ranks(), current, _quiet_lightning():
            yield
    except SystemExit:
        raise KeyboardInterrupt from None


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """A logger's level would silence the other threads too."""
    guest = threading.get_ident()

    def of_another_thread(record: logging.LogRecord) -> bool:
        return threading.get_ident() != guest

    with warnings.catch_warnings(), ExitStack() as restoring:
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", module="lightning|torch")
        for logger in (logging.getLogger(f"lightning.{name}") for name in _TALKATIVE):
            logger.addFilter(of_another_thread)
            restoring.callback(logger.removeFilter, of_another_thread)
        yield
