"""An estimate or a budget needs all the rows before any is decided. They wait on disk, to be read again."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import torch

from rs_lightning.prediction.streaming import Computed


class _Spool:
    def __init__(self, file: IO[bytes], chunks: Iterable[Computed]) -> None:
        self._file, self._count = file, 0
        for chunk in chunks:
            self._names, self._count = list(chunk.columns), self._count + 1
            self._optional = [name for name in ("labels", "groups") if getattr(chunk, name) is not None]
            for texts in chunk.columns.values():  # not an array of strings, which is as wide as its longest
                np.save(file, np.frombuffer(json.dumps(texts).encode(), np.uint8))
            for values in (chunk.logits.numpy(), *(getattr(chunk, name) for name in self._optional)):
                np.save(file, values)

    def __iter__(self) -> Iterator[Computed]:
        self._file.seek(0)
        for _ in range(self._count):
            columns = {name: json.loads(np.load(self._file).tobytes()) for name in self._names}
            logits = torch.tensor(np.load(self._file))
            yield Computed(logits, columns, **{name: np.load(self._file) for name in self._optional})


@contextmanager
def spooled(chunks: Iterable[Computed], folder: Path | None) -> Iterator[Iterable[Computed]]:
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as file:
        yield _Spool(file, chunks)
