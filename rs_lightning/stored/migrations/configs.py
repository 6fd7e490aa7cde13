"""The settings of earlier releases' runs."""

import re
from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from typing import Any

from rs_lightning.config.identity import flatten
from rs_lightning.stored.migrations.targets import renamed

_MONITOR = "val/uniform/balanced_accuracy"
_IMAGE_SOURCES = ("folder", "image_table")
# By the choice that brings them, the defaults that a later release changed: {key: (later, earlier)}.
_Changes = dict[tuple[str, str], dict[str, tuple[Any, Any]]]
_UNCALIBRATED = {"calibrate": (True, False)}
_SINCE_SECOND: _Changes = {
    ("data", "table"): {"data.max_categories": (20_000, 2000), **_UNCALIBRATED},
    **{("data", name): _UNCALIBRATED for name in ("text", "arrays", *_IMAGE_SOURCES)},
}
_SINCE_FIRST: _Changes = {
    ("data", "table"): {"data.max_categories": (2000, 100)},
    ("data", "fashion_mnist"): {"epochs": (25, 15)},
    ("backbone", "huggingface"): {"backbone.l2": (None, 0.001), "monitor": ("val/trained/nll", _MONITOR)},
}
# These options did not exist, so they stand here only as a later default, unless they were typed.
_REPLACED: _Changes = {
    ("backbone", "tabular"): {
        "backbone.name": ("tabular", "mlp"),
        "backbone._target_": ("rs_lightning.backbones.Tabular", "rs_lightning.backbones.MLP"),
        "backbone.dropout": (0.25, 0.0),
        "backbone.members": (None, ...),
        "data.val_fraction": ("auto", 0.1),
        "batch_size": (256, 128),
        "auto_steps": ([300, 1000], [1000, "inf"]),
        "lr": (0.02, 0.003),
        "monitor": ("val/trained/pr_auc", _MONITOR),
        "patience": (20, None),
    },
    ("optimizer", "adamw_strong"): {
        "optimizer.name": ("adamw_strong", "adam"),
        "optimizer._target_": ("torch.optim.AdamW", "torch.optim.Adam"),
        "optimizer.weight_decay": (0.3, 0.0),
    },
}


def current_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """A stored config, or the dotted settings of run.json."""
    return {key: value for key, value in renamed(config).items() if key != "recipes"}


def has_first_defaults(config: Mapping[str, Any]) -> bool:
    """Whether a run of the first two releases, with this config.yaml, began under the first's defaults."""
    return config.get("recipes", 1) == 1


def earlier_choices(overrides: Sequence[str]) -> list[str]:
    """The options that the first two releases may have chosen for this command, and that today's does not.

    They cannot wait until the command is composed, since it may set keys that only those options have.
    """
    reads_images = any(re.match(r"data=.*(folder|image_table)|\+?experiment=", word) for word in overrides)
    return ["backbone=cnn"] if reads_images and not any(word.startswith("backbone=") for word in overrides) else []


def has_earlier_choices(config: Mapping[str, Any]) -> bool:
    """Whether a run of the first two releases, with this config.yaml, got its options from `earlier_choices`."""
    chosen = flatten(config)
    return chosen.get("data") in _IMAGE_SOURCES and chosen.get("backbone") == "cnn"


def with_second_defaults(config: Mapping[str, Any], typed: Collection[str]) -> dict[str, Any]:
    """What the second release composed from the command that composes `config` today, and sets the keys `typed`."""
    return _undone(config, _SINCE_SECOND, typed)


def with_first_defaults(config: Mapping[str, Any], typed: Collection[str]) -> dict[str, Any]:
    """The same for the first release."""
    chosen = flatten(config)
    tables = _SINCE_FIRST | {choice: changes for choice, changes in _REPLACED.items() if choice[0] not in typed}
    first = _undone(with_second_defaults(config, typed), tables, typed)
    if chosen.get("backbone") in ("linear", "kernel"):
        return first
    return _undone(first, {("data", "fashion_mnist"): {"monitor": (None, _MONITOR)}}, typed)


def _undone(config: Mapping[str, Any], tables: _Changes, typed: Collection[str]) -> dict[str, Any]:
    chosen, undone = flatten(config), deepcopy(dict(config))
    changes = [change for (group, name), own in tables.items() if chosen.get(group) == name for change in own.items()]
    for key, (later, earlier) in changes:
        group, _, name = key.rpartition(".")
        settings = undone[group] if group else undone
        if key not in typed and settings.get(name, ...) == later:
            settings[name] = earlier
            if earlier is ...:
                del settings[name]
    return undone
