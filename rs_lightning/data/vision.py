"""The MNIST, Fashion-MNIST, CIFAR-10 and CIFAR-100 sources, through torchvision."""

import socket
from functools import partial
from http.client import HTTPException
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from rs_lightning.data.encoders.array import ArrayEncoder
from rs_lightning.data.labels import encode_labels
from rs_lightning.data.source import TEST, TRAIN, Source, positions_within
from rs_lightning.errors import InputError

_DOWNLOAD_TIMEOUT = 30


def read_vision(dataset: str, root: str, standardize: bool = True) -> Source:
    """Classes are the data set's label numbers, so that long-tailed versions match the literature's."""
    train, test = (_open(dataset, Path(root).expanduser(), is_train) for is_train in (True, False))
    classes, labels = encode_labels(np.concatenate([np.asarray(train.targets), np.asarray(test.targets)]), dataset)
    raw = np.concatenate([np.asarray(train.data), np.asarray(test.data)])
    parts = np.repeat([TRAIN, TEST], [len(train), len(test)])
    fit = partial(ArrayEncoder.fit, standardize=standardize)
    return Source(classes, labels, parts, raw, fit, positions=positions_within(parts), independent=True)


def _open(dataset: str, root: Path, train: bool) -> Any:
    from torchvision import datasets

    kind = getattr(datasets, dataset)
    try:
        return kind(root, train=train)
    except RuntimeError:
        pass  # not there yet
    previous = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_DOWNLOAD_TIMEOUT)
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f".{dataset}.lock"):  # ranks and parallel jobs download once
            return kind(root, train=train, download=True)
    except (RuntimeError, OSError, HTTPException) as error:
        raise InputError(
            f"{dataset} is missing or damaged in {root}, and could not be downloaded. {_where_to_put(kind, root)}, "
            "or point data.root at a copy."
        ) from error
    finally:
        socket.setdefaulttimeout(previous)


def _where_to_put(kind: Any, root: Path) -> str:
    if hasattr(kind, "resources"):
        names = ", ".join(name.removesuffix(".gz") for name, _ in kind.resources)
        return f"Put the unpacked files {names} (from {kind.mirrors[0]}) in {root.resolve() / kind.__name__ / 'raw'}"
    return f"Put {kind.filename} (from {kind.url}) in {root.resolve()}"
