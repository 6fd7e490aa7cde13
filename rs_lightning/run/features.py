"""A frozen backbone's features, computed once and kept on disk.

Features are stored by the example's content, so another seed, split or imbalance computes only the examples that are
new. Each body and its preprocessing have a folder of their own, and deleting any of it is safe. A file whose
checksum is wrong or missing is removed, and its features are computed again.
"""

import hashlib
import json
import os
import uuid
import warnings
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.torch import save, save_file
from torch import Tensor, nn

from rs_lightning.backbones.transfer import Transfer
from rs_lightning.data.encoders import TensorEncoder
from rs_lightning.data.encoders.base import Encoded, Encoder
from rs_lightning.data.source import Data
from rs_lightning.data.workers import read_ahead
from rs_lightning.display.terminal import progress
from rs_lightning.numerics.tensors import exact_kernels
from rs_lightning.stored.files import replacing

_FORMAT = 1
_BATCH = 32
_ROWS_PER_FILE = 2048


def as_features(data: Data, backbone: Transfer, device: torch.device, workers: int) -> Data:
    """The same splits as inputs for `backbone.last`. This also fits the backbone's standardisation."""
    store = _Store(backbone.body, data.encoder, device, workers)
    splits = {"train": data.train, "val": data.val, "test": data.test}
    with store.lock():
        found = {name: store.features(split.inputs, name) for name, split in splits.items() if len(split)}
    backbone.cpu().fit_standardization(found["train"])
    changed = {name: replace(splits[name], inputs=backbone.standardize(rows)) for name, rows in found.items()}
    train, val, test = (splits | changed).values()
    return Data(data.classes, train, val, test, TensorEncoder([backbone.width]))


class _Store:
    def __init__(self, body: nn.Module, encoder: Encoder, device: torch.device, workers: int) -> None:
        self.body, self.encoder, self.device, self.workers = body, encoder, device, workers
        # How a file was laid out does not change its examples' features.
        preprocessing = {key: value for key, value in (encoder.state() or {}).items() if key != "layout"}
        digest = hashlib.sha256(json.dumps([_FORMAT, repr(body), preprocessing]).encode())
        for weight in body.state_dict().values():
            digest.update(weight.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self.folder = cache / "rs_lightning" / "features" / digest.hexdigest()[:32]
        self.writable = True

    def lock(self) -> AbstractContextManager:
        """Ranks and parallel jobs wait for the first, and then find its features."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            return FileLock(self.folder / "lock").acquire()
        except OSError as error:
            self._stop_writing(error)
            return nullcontext()

    def features(self, rows: Encoded, name: str) -> Tensor:
        keys = [hashlib.sha256(self.encoder.content(rows, index)).digest() for index in range(len(rows))]
        found = self._read(set(keys))
        missing = list({key: index for index, key in enumerate(keys) if key not in found}.values())
        if missing:
            found |= self._compute(rows, missing, keys, name)
        return torch.stack([found[key] for key in keys])

    def _compute(self, rows: Any, missing: list[int], keys: list[bytes], name: str) -> dict[bytes, Tensor]:
        batches = self.encoder.batches(rows, torch.tensor(missing), _BATCH)
        workers = 0 if isinstance(rows, Tensor) else self.workers
        loader = read_ahead(rows, batches, workers, self.device)
        body = self.body.to(self.device).eval()
        done: dict[bytes, Tensor] = {}
        unsaved: dict[bytes, Tensor] = {}
        with torch.no_grad(), exact_kernels(), progress(f"Features of the {name} split", len(missing)) as advance:
            for indices, batch in zip(batches, loader, strict=True):
                inputs = self.encoder.scale(batch.to(self.device))
                inputs = inputs.to(memory_format=torch.channels_last) if inputs.ndim == 4 else inputs
                features = body(inputs).float().flatten(1).cpu()
                unsaved.update(zip([keys[index] for index in indices.tolist()], features, strict=True))
                if len(unsaved) >= _ROWS_PER_FILE or indices is batches[-1]:
                    self._write(unsaved)
                    done, unsaved = done | unsaved, {}
                advance(len(indices))
        return done

    def _read(self, wanted: set[bytes]) -> dict[bytes, Tensor]:
        found: dict[bytes, Tensor] = {}
        for path in sorted(self.folder.glob("*.safetensors")):
            with suppress(OSError):  # another user's file, or one deleted meanwhile
                found |= _stored_features(path, wanted)
        return found

    def _write(self, features: dict[bytes, Tensor]) -> None:
        if not self.writable:
            return
        keys = torch.tensor(np.frombuffer(b"".join(features), dtype=np.uint8)).view(len(features), -1)
        try:
            with replacing(self.folder / f"{uuid.uuid4().hex}.safetensors") as scratch:
                tensors = {"keys": keys, "features": torch.stack(list(features.values()))}
                save_file(tensors, scratch, {"format": str(_FORMAT), "sha256": _checksum(tensors)})
        except (SafetensorError, OSError) as error:
            self._stop_writing(error)

    def _stop_writing(self, error: Exception) -> None:
        self.writable = False
        warnings.warn(
            f"Cannot keep features in {self.folder} ({error}), so each run will compute them again. "
            "Set XDG_CACHE_HOME to a folder with room.",
            stacklevel=2,
        )


def _stored_features(path: Path, wanted: set[bytes]) -> dict[bytes, Tensor]:
    with suppress(SafetensorError, TypeError), safe_open(path, "pt") as file:
        tensors = {"keys": file.get_tensor("keys")}
        keys = [key.tobytes() for key in tensors["keys"].numpy()]
        if not (chosen := [index for index, key in enumerate(keys) if key in wanted]):
            return {}
        tensors["features"] = file.get_tensor("features")
        if (file.metadata() or {}).get("sha256") == _checksum(tensors):
            return dict(zip([keys[index] for index in chosen], tensors["features"][chosen], strict=True))
    warnings.warn("Some cached features are damaged or have no checksum, so they are computed again.", stacklevel=2)
    path.unlink()
    return {}


def _checksum(tensors: dict[str, Tensor]) -> str:
    return hashlib.sha256(save(tensors)).hexdigest()
