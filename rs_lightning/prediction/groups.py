"""Predicting with a model whose answer for a row depends on the row's group.

A group's rows may lie anywhere in the input, so it is read before any row is answered: once for the groups' column
means, if the model takes those, and once for the backbone's logits, which wait in a file during the head's steps.
Memory grows with the groups, and not with the rows.
"""

import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rs_lightning.data.array_files import Archive
from rs_lightning.data.group_means import GroupSums
from rs_lightning.data.groups import NO_GROUP, GroupIds
from rs_lightning.data.inputs import FileOptions
from rs_lightning.data.tables.frames import as_rows, is_table
from rs_lightning.errors import InputError
from rs_lightning.heads import GroupedHead
from rs_lightning.numerics.class_names import flat_values
from rs_lightning.prediction.inference import Inference

_BYTES_IN_MEMORY = 2**26
_LOGITS_AT_ONCE = 1_000_000
_REMEDY = "Give each row's group with groups= (--groups), as a column's name or a value per row, empty where unknown."


def row_values(x: Any, given: Any, role: str) -> np.ndarray:
    """A value per row of an input in memory, from a column's name or from the values themselves."""
    if isinstance(given, str):
        if not is_table(x):
            raise InputError(f"{role} names the column {given!r}, but the input is no table. Pass a value per row.")
        given = as_rows(x).cells(given)
    return flat_values(given, role)


class GroupedInput:
    """An input's chunks, each with its rows' groups, as often as they are wanted."""

    def __init__(self, inference: Inference, x: Any, groups: Any, reading: FileOptions) -> None:
        self.ids = GroupIds()
        self._encoder, self._x, self._reading = inference.model.encoder, x, replace(reading, keep=[])
        self._given: np.ndarray | None = None
        named = groups if groups is not None or not inference.model.groups else inference.model.groups.name
        if named is None:
            raise InputError(f"This model answers for rows in groups. {_REMEDY}")
        if not (isinstance(named, str) and self._encoder.is_path(x)):
            self._given = self.ids(row_values(x, named, "groups"))
        elif Path(x).suffix.lower() == ".npz":
            self._given = self.ids(_array(Path(x).expanduser(), named, reading, exact=groups is not None))
        else:
            self._reading.keep = [named]

    def __iter__(self) -> Iterator[tuple[Any, np.ndarray]]:
        rows = 0
        for chunk in self._encoder.read(self._x, self._reading).chunks:
            start, rows = rows, rows + len(chunk.raw)
            if self._given is None:
                yield chunk.raw, self.ids([*chunk.columns.values()][-1])
            elif rows <= len(self._given):
                yield chunk.raw, self._given[start:rows]
        if self._given is not None and rows != len(self._given):
            raise InputError(f"There are {rows:,} rows but {len(self._given):,} groups. Give one each.")


class LogitsInGroups:
    """The backbone's logits with what each row's group adds. `take` gives them in the input's order."""

    def __init__(self, inference: Inference, rows: GroupedInput) -> None:
        model, head = inference.model, inference.model.head
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115  (it goes with this object)
        self._record = np.dtype([("group", np.int64), ("logits", np.float64, len(model.classes))])
        self._dtype = torch.promote_types(inference.dtype, torch.float32)
        sums = None
        if model.groups and model.groups.means:
            sums = GroupSums(width := getattr(model.encoder, "numbers", 0))
            for raw, groups in rows:
                sums.add(torch.as_tensor(model.encoder.encode(raw))[:, :width], groups)
        for raw, groups in rows:
            logits = inference.logits(raw, sums.means(groups) if sums else None)
            if logits.ndim != 2:
                raise InputError("Predictor takes groups of rows, not of pixels or tokens. Use Classifier for those.")
            self._file.write(np.rec.fromarrays([groups, logits.numpy()], dtype=self._record).tobytes())
        # One more place, the last, for the rows without a group.
        self._offsets = torch.zeros(len(rows.ids.names) + 1, len(model.classes), dtype=torch.float64)
        if isinstance(head, GroupedHead):
            self._offsets = self._steps(head)
        elif model.typed_head.takes_groups:
            raise InputError(f"Predictor cannot give {type(head).__name__} its groups in pieces. Use Classifier.")
        self._file.seek(0)

    def take(self, count: int) -> Tensor:
        logits, groups = self._read(count)
        return (logits + self._offsets[groups]).to(self._dtype)

    def mixes(self, rule: Callable[[Tensor], Tensor], groups: list[str], classes: list[str]) -> pd.DataFrame:
        sums = GroupSums(len(classes))
        for logits, ids in self._all():
            sums.add(rule(logits + self._offsets[ids]).softmax(1), ids.numpy())
        return pd.DataFrame(sums.means(np.arange(len(groups))).numpy(), pd.Index(groups, name="group"), classes)

    def _steps(self, head: GroupedHead) -> Tensor:
        sizes = torch.zeros(len(self._offsets), dtype=torch.float64)

        def parts() -> Iterator[tuple[Tensor, Tensor, Tensor]]:
            for logits, groups in self._all():
                yield head.likelihood(logits, groups != NO_GROUP), groups % len(sizes), groups != NO_GROUP

        for _, index, counted in parts():
            sizes.index_add_(0, index, counted.double())
        return head.offsets(parts, sizes)

    def _all(self) -> Iterator[tuple[Tensor, Tensor]]:
        self._file.seek(0)
        while len((part := self._read(max(_LOGITS_AT_ONCE // self._offsets.shape[1], 1)))[0]):
            yield part

    def _read(self, count: int) -> tuple[Tensor, Tensor]:
        records = np.frombuffer(self._file.read(count * self._record.itemsize), self._record)
        return torch.tensor(records["logits"]), torch.tensor(records["group"])


def _array(path: Path, name: str, reading: FileOptions, *, exact: bool) -> np.ndarray:
    """As in training, `site` or `site_train` goes with `site_test`."""
    archive, stem = Archive(path), re.sub("^train_|_train$", "", name)
    tested = not exact and reading.array is None and {"x_test", "test_images"} & {*archive.names}
    wanted = [name] if exact else [f"{stem}_test", f"test_{stem}"] if tested else [name, stem]
    for each in filter(archive.names.__contains__, wanted):
        return archive.read([each])[0]
    raise InputError(f"{path} has no array {wanted[0]} with the rows' groups. Add it, or name another with --groups.")
