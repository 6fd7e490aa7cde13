"""New rows through the backbone, a chunk at a time, with their labels and groups."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rs_lightning.data.inputs import Chunk
from rs_lightning.data.labels import known_labels
from rs_lightning.display.terminal import progress
from rs_lightning.errors import InputError
from rs_lightning.numerics.class_names import UNKNOWN, spelling
from rs_lightning.prediction.changed_columns import ChangedColumns
from rs_lightning.prediction.estimating import Sample, estimate
from rs_lightning.prediction.groups import GroupedInput, LogitsInGroups, row_values
from rs_lightning.prediction.inference import Inference
from rs_lightning.prediction.request import Request
from rs_lightning.shift.policy import are_estimates
from rs_lightning.shift.verdict import ShiftEstimate

_MOST_GROUPS = 1000
_MOST_LOGITS = 10_000_000  # in a chunk


@dataclass
class Computed:
    """A chunk of rows after the backbone. `labels` are as `known_labels` gives them, and `groups` count from 0."""

    logits: Tensor
    columns: dict[str, list[str]] = field(default_factory=dict)
    labels: np.ndarray | None = None
    groups: np.ndarray | None = None


class Stream:
    """One pass over the rows of a request.

    Args:
        inference: The model.
        request: What is asked.
        labels: Like the request's `by`, a column's name or a value per row.
        blind: Whether to keep the labels from the estimate.

    Attributes:
        samples: If the request is to estimate, what that needs of each group, or of "" without groups.
        estimates: What `estimate` found.
        stranger: The first label that is no class of the model.
        blanks: For each empty row of a file, how many inputs precede it.
    """

    def __init__(self, inference: Inference, request: Request, labels: Any = None, *, blind: bool = False) -> None:
        if (
            not (isinstance(request.prior, str) and request.prior in ("trained", "uniform"))
            and inference.model.uses_groups
        ):
            raise InputError(
                "This model follows each group's class mix by itself, so another mix would correct it twice. Decide "
                "under the prior trained or uniform; --mixes, or group_mixes, gives the groups' mixes."
            )
        self.inference, self.request, self._labels, self._blind = inference, request, labels, blind
        self._groups: list[str] = list(request.prior) if are_estimates(request.prior) else []
        self.samples: dict[str, Sample] = {}
        self.estimates: dict[str, ShiftEstimate] = {}
        self.stranger: Any = None
        self.blanks: list[int] = []

    def read(self, x: Any, keep: Sequence[str] = (), *, show_progress: bool = False) -> Iterator[Computed]:
        """`keep` names the columns of a file that are to come along."""
        inference, on_disk = self.inference, self.inference.model.encoder.is_path(x)
        given = {role: each for role, each in (("labels", self._labels), ("by", self.request.by)) if each is not None}
        named = {role: each for role, each in given.items() if on_disk and isinstance(each, str)}
        held = {role: row_values(x, each, role) for role, each in given.items() if role not in named}
        wanted = list(dict.fromkeys([*keep, *named.values()]))
        inputs = inference.model.encoder.read(x, replace(self.request.reading, keep=wanted))
        chunks = _cut_up(inputs.chunks, _MOST_LOGITS // len(inference.model.classes)) if on_disk else inputs.chunks
        observe = self._observer(x)
        rows, self.blanks, changes = 0, inputs.blanks, inference.usual and ChangedColumns(inference.usual)
        with progress("Predicting", inputs.length) if show_progress else nullcontext(lambda count: None) as advance:
            for chunk in chunks:
                logits, features = observe(changes.read(chunk.raw) if changes else chunk.raw)
                start, rows = rows, rows + len(logits)
                if any(len(values) < rows for values in held.values()):
                    continue  # the rest is only counted, for the error
                kept, cells = _columns(chunk, wanted, keep, named)
                cells |= {role: values[start:rows] for role, values in held.items()}
                yield self._noted(Computed(logits, kept), features, **cells)
                advance(len(logits))
        for role, values in held.items():
            if len(values) != rows:
                what = "labels. Give one each, None where unknown" if role == "labels" else "groups. Give one each"
                raise InputError(f"There are {rows:,} rows but {len(values):,} {what}.")
        if changes:
            changes.conclude(stop=not self.request.reading.accept_changes)

    def gathered(self, x: Any) -> Computed:
        """All the rows as one chunk."""
        chunks = list(self.read(x))
        if not chunks:
            return Computed(torch.empty(0, len(self.inference.model.classes)), labels=np.empty(0, int))
        labels, groups = ([getattr(chunk, name) for chunk in chunks] for name in ("labels", "groups"))
        joined = (None if parts[0] is None else np.concatenate(parts) for parts in (labels, groups))
        return Computed(torch.cat([chunk.logits for chunk in chunks]), {}, *joined)

    def estimate(self, confidence: float = 0.95) -> dict[str, ShiftEstimate]:
        """Each group's mix, once all the rows are read."""
        self.estimates = {name: estimate(self.inference, sample, confidence) for name, sample in self.samples.items()}
        return self.estimates

    def _observer(self, x: Any) -> Callable[[Any], tuple[Tensor, np.ndarray | None]]:
        """From each chunk in turn to its logits, and to what the check of an estimate needs."""
        inference, request = self.inference, self.request
        if inference.model.uses_groups:
            in_groups = LogitsInGroups(inference, GroupedInput(inference, x, request.groups, request.reading))
            return lambda raw: (in_groups.take(len(raw)), None)
        return inference.observe if request.estimating else lambda raw: (inference.logits(raw), None)

    def _noted(self, chunk: Computed, features: np.ndarray | None, labels: Any = None, by: Any = None) -> Computed:
        """Give the chunk its labels and groups, and add its rows to their samples."""
        classes, names = self.inference.model.classes, None
        if labels is not None:
            chunk.labels = known_labels(labels, classes)
            strange = chunk.labels == UNKNOWN
            if self.stranger is None and strange.any():
                self.stranger = labels[strange][0]
            if not self._blind:  # a label that is no class stays as it is, since that is a sign of drift
                names = np.where(strange, labels, np.array([*classes, None], dtype=object)[chunk.labels])
        if by is not None:
            if chunk.logits.ndim != 2:
                raise InputError("by needs one prediction per input, and this model gives several. Leave it out.")
            chunk.groups = self._places(by)
        if not self.request.estimating or not len(chunk.logits):
            return chunk
        if chunk.logits.ndim != 2:
            raise InputError(
                "A model of pixels or tokens has no calibration to estimate a mix with. Give the mix as the prior."
            )
        if chunk.groups is None:
            self.samples.setdefault("", Sample()).add(chunk.logits, features, names)
            return chunk
        for group in np.unique(chunk.groups):
            rows = chunk.groups == group
            parts = (None if part is None else part[rows] for part in (features, names))
            self.samples.setdefault(self._groups[group], Sample()).add(chunk.logits[rows], *parts)
        return chunk

    def _places(self, by: np.ndarray) -> np.ndarray:
        """Each row's group. Groups count in the order in which they first appear, or as the prior lists them."""
        codes, distinct = pd.factorize(by, use_na_sentinel=False)
        names, known = [spelling(value) for value in distinct], set(self._groups)
        new = [name for name in dict.fromkeys(names) if name not in known]
        if new and not self.request.estimating:
            raise InputError(f'prior has no estimate for the group {new[0]!r}. Add one, or pass prior="estimate".')
        self._groups += new
        if len(self._groups) > _MOST_GROUPS:
            column = f"The column {self.request.by!r}" if isinstance(self.request.by, str) else "by"
            raise InputError(
                f"{column} has over {_MOST_GROUPS:,} values. Choose a column that many rows share, such as a site or "
                "a week."
            )
        return pd.Index(self._groups).get_indexer(names)[codes]


def _columns(
    chunk: Chunk, wanted: Sequence[str], keep: Sequence[str], named: Mapping[str, str]
) -> tuple[dict[str, list[str]], dict[str, np.ndarray]]:
    """The columns for the output, and the cells of each role. The chunk's last columns are those that were `wanted`."""
    # The file's spelling of a column may differ from the user's.
    spelled = dict(zip(wanted[::-1], reversed(chunk.columns), strict=False))
    if len(spelled) < len(wanted):
        raise InputError(f"Two of {wanted} name one column. Spell it in one way.")
    unasked = {spelled[name] for name in wanted if name not in keep}
    kept = {name: texts for name, texts in chunk.columns.items() if name not in unasked}
    return kept, {role: np.array(chunk.columns[spelled[name]], dtype=object) for role, name in named.items()}


def _cut_up(chunks: Iterable[Chunk], size: int) -> Iterator[Chunk]:
    """A reader sizes its chunks by the inputs, and with many classes the outputs are far larger."""
    for chunk in chunks:
        for start in range(0, len(chunk.raw), size):
            rows = slice(start, start + size)
            yield Chunk(chunk.raw[rows], {name: texts[rows] for name, texts in chunk.columns.items()})
