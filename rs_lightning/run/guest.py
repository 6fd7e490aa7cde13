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

from rs_lightning.errors import InputError
from rs_lightning.numerics.random_stream import own_stream
from rs_lightning.numerics.ranks import apart_from_ranks

_TALKATIVE = ("pytorch.utilities.rank_zero", "fabric.utilities.rank_zero", "pytorch.accelerators.cuda")
_one_guest = threading.RLock()  # since Python keeps one list of warning filters for all threads


def guest_settings(device: torch.device) -> dict[str, Any]:
    return {
        "trainer.accelerator": device.type,
        "trainer.devices": None if device.index is None else [device.index],
        # Under SLURM, Lightning resumes any hpc_ckpt file in this folder, by default the working directory.
        "trainer.default_root_dir": os.devnull,
    }


@contextmanager
def as_a_guest(device: torch.device) -> Iterator[None]:
    """The run is silent, joins no other process, and has its own random stream. Ctrl-C is a KeyboardInterrupt."""
    if torch.get_default_dtype() != torch.float32:  # it is the whole process's, so not ours to change
        raise InputError("Fitting needs float32 as torch's default. Call torch.set_default_dtype(torch.float32) first.")
    # Lightning makes its GPU the current one, and leaves it so.
    current = torch.cuda.device(device) if device.type == "cuda" else nullcontext()
    try:  # inference_mode resets what apart_from_ranks sets, so it comes first
        with _one_guest, own_stream(), torch.inference_mode(False), apart_from_ranks(), current, _quiet_lightning():
            yield
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise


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
