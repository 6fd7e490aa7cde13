"""Checkpoint files: written atomically, and read without running code from them."""

import io
import pickle
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch import nn

from rs_lightning import heads
from rs_lightning.config.targets import parameters
from rs_lightning.errors import InputError
from rs_lightning.stored.files import check_format, replacing
from rs_lightning.stored.migrations.checkpoints import SECTION, current_checkpoint

CHECKPOINT_FORMAT = 1


class DamagedCheckpoint(InputError):
    pass


def read_checkpoint(path: str | Path | IO[bytes], map_location: Any = "cpu") -> dict[str, Any]:
    damaged = DamagedCheckpoint(f"{path} is truncated, damaged or not a checkpoint. Restore it from a copy.")
    try:
        if not _passes_checksums(path):
            raise damaged
        checkpoint = _load(path, map_location)
    except FileNotFoundError:
        raise InputError(f"There is no checkpoint at {path}. Check the path.") from None
    except PermissionError:
        raise
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError) as error:
        if isinstance(error, pickle.UnpicklingError) and zipfile.is_zipfile(path):
            raise InputError(
                f"{path} holds Python objects beside tensors, and loading them could run any code. If they are yours, "
                "allow their classes with torch.serialization.add_safe_globals."
            ) from error
        raise damaged from error
    check_format(checkpoint.get(SECTION) if isinstance(checkpoint, dict) else None, CHECKPOINT_FORMAT, path)
    return current_checkpoint(checkpoint)


def _load(path: str | Path | IO[bytes], map_location: Any) -> Any:
    """torch raises alike for a damaged file and for a missing or full device. Only the first fails on the CPU."""
    try:
        with _rewinding(path):
            return torch.load(path, map_location=map_location, weights_only=True)
    except RuntimeError as error:
        torch.load(path, map_location="cpu", weights_only=True)
        raise InputError(
            f"Cannot load {path} with map_location={map_location!r}: {str(error).splitlines()[0]} "
            'The file is sound, and loads with map_location="cpu".'
        ) from error


def _passes_checksums(path: str | Path | IO[bytes]) -> bool:
    """torch writes a checksum for each tensor, unless it was told not to, and never reads them."""
    try:
        with _rewinding(path), zipfile.ZipFile(path) as archive:
            return not any(entry.CRC for entry in archive.infolist()) or archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, ValueError):
        return False


@contextmanager
def _rewinding(path: str | Path | IO[bytes]) -> Iterator[None]:
    start = None if isinstance(path, str | Path) else path.tell()
    try:
        yield
    finally:
        if start is not None:
            path.seek(start)  # type: ignore[union-attr]


def head_config(head: nn.Module) -> dict[str, Any] | None:
    """What rebuilds one of our heads, ready for its state dict. None for a user's own."""
    kind = type(head)
    if getattr(heads, kind.__name__, None) is not kind:
        return None
    options = {name: getattr(head, name) for name in parameters(kind) if hasattr(head, name)}
    return options | {"_target_": f"{heads.__name__}.{kind.__name__}", "prior": [1] * len(options["prior"])}


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writer moves the file from the system's temporary folder, which is a copy across disks."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        # Written through Python, a full disk is an OSError that says so.
        content = io.BytesIO()
        torch.save(checkpoint, content)
        with replacing(Path(path)) as scratch:
            scratch.write_bytes(content.getbuffer())

    def load_checkpoint(self, path: Any, map_location: Any = "cpu", weights_only: bool | None = True) -> dict[str, Any]:
        return read_checkpoint(path)
