"""A file's rows through the backbone, a chunk at a time, once or several times over."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rs_lightning.data.inputs import Chunk, FileOptions
from rs_lightning.errors import InputError
from rs_lightning.prediction.deciding import Computed
from rs_lightning.prediction.estimating import Sample
from rs_lightning.prediction.inference import Inference
from rs_lightning.prediction.labelled import label_names, read_labels
from rs_lightning.terminal import progress

_MOST_GROUPS = 1000
_MOST_LOGITS = 10_000_000  # in a chunk


class Stream:
    """The first pass over a file. `label` and `by` name columns.

    Attributes:
        samples: If `sampling`, what an estimate needs for each value of `by`, or for "" without it. A chunk's `groups`
            are places in this dict.
    """

    def __init__(self, inference: Inference, label: str | None, by: str | None, *, sampling: bool) -> None:
        self._inference, self._label, self._by, self._sampling = inference, label, by, sampling
        self.samples: dict[str, Sample] = defaultdict(Sample)

    def read(self, path: Path, options: FileOptions) -> Iterator[Computed]:
        inference = self._inference
        wanted = list(dict.fromkeys(name for name in (*options.keep, self._label, self._by) if name))
        inputs = inference.model.encoder.read(path, replace(options, keep=wanted))
        observe = inference.observe if self._sampling else lambda raw: (inference.logits(raw), None)
        with progress("Predicting", inputs.length) as advance:
            for chunk in _cut_up(inputs.chunks, _MOST_LOGITS // len(inference.model.classes)):
                logits, features = observe(chunk.raw)
                if logits.ndim != 2:
                    raise InputError("This model's several predictions per input fit no table. Use Predictor.")
                # The file's spelling of a column may differ from the user's.
                spelling = dict(zip(wanted[::-1], reversed(chunk.columns), strict=False))
                if len(spelling) < len(wanted):
                    raise InputError(f"Two of {wanted} name one column. Spell it in one way.")
                unasked = {spelling[name] for name in wanted if name not in options.keep}
                computed = Computed(logits, {name: v for name, v in chunk.columns.items() if name not in unasked})
                labels, by = (chunk.columns[spelling[name]] if name else None for name in (self._label, self._by))
                if labels is not None:
                    computed.labels = read_labels(labels, inference.model.classes)
                if self._sampling:
                    computed.groups = self._sample(logits, features, labels, by or [""] * len(logits))
                yield computed
                advance(len(logits))

    def _sample(self, logits: Tensor, features: Any, labels: list[str] | None, by: list[str]) -> np.ndarray:
        """Add each row to its group's sample, and return its group."""
        names = None if labels is None else label_names(labels, self._inference.model.classes)
        codes, distinct = pd.factorize(np.array([cell.strip() for cell in by], dtype=object))
        if len({*self.samples, *distinct}) > _MOST_GROUPS:
            raise InputError(
                f"--by {self._by} has over {_MOST_GROUPS:,} values. Choose a column that many rows share, such as a "
                "site or a week."
            )
        for code, value in enumerate(distinct):
            rows = codes == code
            self.samples[value].add(logits[rows], *(None if part is None else part[rows] for part in (features, names)))
        return pd.Index(list(self.samples)).get_indexer(distinct)[codes]


def _cut_up(chunks: Iterable[Chunk], size: int) -> Iterator[Chunk]:
    """A reader sizes its chunks by the inputs, and with many classes the outputs are far larger."""
    for chunk in chunks:
        for start in range(0, len(chunk.raw), size):
            rows = slice(start, start + size)
            yield Chunk(chunk.raw[rows], {name: texts[rows] for name, texts in chunk.columns.items()})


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
    """An estimate or a budget needs all the rows before any is decided. They wait on disk, to be read again."""
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as file:
        yield _Spool(file, chunks)
