"""The class mix to decide under, as users give it."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rs_lightning.data.labels import name_of
from rs_lightning.data.tables.files import Table
from rs_lightning.errors import InputError, suggestion

_SAMPLE_VALUES = 2_000_000


def by_class_name(mix: Iterable[tuple[Any, Any]], classes: Sequence[str], origin: str) -> dict[str, Any]:
    """Shares under the model's spelling of its classes. All must be named: one left out would never be predicted."""
    named: dict[str, Any] = {}
    for key, share in mix:
        name = name_of(key)
        # Our own output quotes a name such as =A1 for spreadsheets.
        name = name if name in classes else name.removeprefix("'")
        if name not in classes:
            raise InputError(f"{origin} names {name!r}, which is not a class of this model.{suggestion(name, classes)}")
        if name in named:
            raise InputError(f"{origin} names the class {name!r} twice. Give each class one share.")
        named[name] = share
    if missing := [name for name in classes if name not in named]:
        raise InputError(f"{origin} has no share for {', '.join(map(repr, missing[:10]))}. Give 0 to rule a class out.")
    return named


def read_prior(path: Path, classes: Sequence[str], decimal: str | None) -> Mapping[str, float]:
    """A table with the columns `class` and `share`. Counts and percentages will do as shares."""
    rows = Table(path, ["class", "share"], decimal=decimal).read()
    shares = rows.numbers("share")
    if (wrong := ~(shares >= 0)).any():
        raise InputError(f"{rows.complaint('share', int(wrong.argmax()))} is no share. Write a number of 0 or more.")
    return by_class_name(zip(rows.cells("class"), shares, strict=True), classes, str(path))


def sample_rows(chunks: Iterable[Tensor], num_classes: int) -> Tensor:
    """All the rows while they are few enough, or else a random sample that does not depend on the chunks' sizes."""
    limit = max(_SAMPLE_VALUES // num_classes, 10_000)
    stream = np.random.default_rng(0)
    rows, draws = torch.empty(0, num_classes), np.empty(0)
    for chunk in chunks:
        chunk = chunk.movedim(1, -1).reshape(-1, num_classes)
        rows, draws = torch.cat([rows, chunk]), np.concatenate([draws, stream.random(len(chunk))])
        if len(rows) > limit:
            kept = draws <= np.partition(draws, limit - 1)[limit - 1]
            rows, draws = rows[kept], draws[kept]
    return rows
