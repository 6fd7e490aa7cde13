"""One result.json, checked and cut down to what the report needs."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rs_lightning.config.identity import effective_settings, flatten
from rs_lightning.errors import InputError
from rs_lightning.report.naming import CLASS_METRICS, METRICS, PRIORS, REPLICATE_KEYS, is_number
from rs_lightning.stored.directory import RESULT_FORMAT
from rs_lightning.stored.files import read_json
from rs_lightning.stored.migrations.configs import current_config
from rs_lightning.vocabulary import flat_scores

SCORES = [(prior, metric) for prior in PRIORS for metric in METRICS]


class Replicate(NamedTuple):
    """The values of REPLICATE_KEYS."""

    seed: Any
    data_seed: Any
    fold: Any


@dataclass
class Run:
    name: str
    directory: Path
    settings: dict[str, Any]  # all that can change the result, but for the seeds and the fold
    replicate: Replicate
    config_keys: set[str]
    classes: list[str]
    train_counts: np.ndarray
    scores: np.ndarray  # in the order of SCORES; NaN where undefined
    per_class: dict[tuple[str, str], np.ndarray]  # by prior and score or count; NaN where undefined or not stored
    logged: dict[str, float]  # by names such as val/trained/nll and test/uniform/recall/<class>
    val_rows: str | None  # equal for the same validation rows; None in earlier releases, and without validation
    objective: str  # the one of those that the run optimised, if any
    mixes: dict[tuple[float, str], dict[str, float]]  # each test mix's scores, by its ratio and the prior
    mix_movement: float
    versions: dict[str, Any]

    def aligned(self, values: np.ndarray, names: list[str]) -> np.ndarray:
        """Per-class values in the order of `names`: another seed's split may hold other classes."""
        by_name = dict(zip(self.classes, values.tolist(), strict=True))
        return np.array([by_name.get(name, math.nan) for name in names])


def comparable_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The effective settings of a stored config, or of a job's overrides, with values that hash."""
    settings = effective_settings(current_config(config))
    settings.pop("refit", None)  # it comes after the scores
    return {key: _hashable(key, value) for key, value in settings.items()}


def _hashable(key: str, value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)
    if key == "C" and isinstance(value, str) and value.lower() in ("inf", ".inf", "infinity"):
        return math.inf
    return "nan" if isinstance(value, float) and math.isnan(value) else value


def read_run(path: Path, name: str) -> Run:
    result = read_json(path, RESULT_FORMAT)
    try:
        return _parse(result, name, path.parent)
    except KeyError as error:
        raise InputError(f"{path} lacks the key {error}. Run it again.") from error
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}). Run it again.") from error


def _parse(result: dict[str, Any], name: str, directory: Path) -> Run:
    config = _mapping(result, "config")
    tests = _by_prior(result, "test")
    classes = [str(label) for label in result["classes"]]
    settings = comparable_settings({"calibrate": False, **config})  # earlier releases did not
    settings["head"] = str(settings.get("head", settings.get("head._target_", "unnamed")))
    replicate = Replicate(*(settings.pop(key, None) for key in REPLICATE_KEYS))
    splits = {"test": tests, "val": _by_prior(result, "val") if result.get("val") else {}}
    return Run(
        name=name,
        directory=directory,
        settings=settings,
        replicate=replicate,
        config_keys=set(flatten(config)),
        classes=classes,
        train_counts=_per_class(result, "train_counts", len(classes), math.inf),
        scores=np.array([_score(tests[prior], metric) if prior in tests else math.nan for prior, metric in SCORES]),
        per_class={
            (prior, name): values
            for prior in PRIORS
            for name, values in _class_values(tests.get(prior), classes).items()
        },
        logged={
            f"{split}/{prior}/{name}": value
            for split, priors in splits.items()
            for prior, scores in priors.items()
            for name, value in _flat(scores, classes).items()
        },
        val_rows=None if result.get("val_rows") is None else str(result["val_rows"]),
        objective=str(config.get("objective") or config.get("monitor") or ""),
        mixes=_mixes(_mapping(result, "test_mixes")) if result.get("test_mixes") else {},
        mix_movement=math.nan if result.get("mix_movement") is None else float(result["mix_movement"]),
        versions=dict(result.get("versions") or {}),
    )


def _mixes(mixes: Mapping[str, Any]) -> dict[tuple[float, str], dict[str, float]]:
    return {
        (float(ratio), prior): {metric: _score(_mapping(mixes[ratio], prior), metric) for metric in METRICS}
        for ratio in mixes
        for prior in _mapping(mixes, ratio)
    }


def _by_prior(result: Mapping[str, Any], split: str) -> dict[str, Mapping[str, Any]]:
    """A head that cannot change its prior has no `uniform` scores."""
    scores = _mapping(result, split)
    return {prior: _mapping(scores, prior) for prior in PRIORS if prior == "trained" or prior in scores}


def _flat(scores: Mapping[str, Any], classes: list[str]) -> dict[str, float]:
    checked = {metric: _score(scores, metric) for metric in METRICS if metric in scores}
    return flat_scores(scores, classes) | checked


def _class_values(test: Mapping[str, Any] | None, classes: list[str]) -> dict[str, np.ndarray]:
    counts = ("support", "predicted", "correct", "effective_support", "effective_predicted")
    values = dict.fromkeys([*CLASS_METRICS, *counts], np.full(len(classes), math.nan))
    if test is None:
        return values
    values |= {name: _per_class(test, name, len(classes), 1) for name in CLASS_METRICS if name in {"recall", *test}}
    if "support" in test:
        values["support"] = _per_class(test, "support", len(classes), math.inf)
        values["correct"] = np.nan_to_num(values["recall"] * values["support"]).round()
    if "confusion" in test:
        sums = {"confusion": [sum(column) for column in zip(*test["confusion"], strict=True)]}
        values["predicted"] = _per_class(sums, "confusion", len(classes), math.inf)
    elif "confusion_cells" in test:
        _, predicted, rows = np.array(test["confusion_cells"], dtype=int).reshape(-1, 3).T
        values["predicted"] = np.bincount(predicted.clip(0, len(classes) - 1), rows, len(classes))
    for name in ("support", "predicted"):
        stored = f"effective_{name}"  # earlier releases took rows as independent
        values[stored] = _per_class(test, stored, len(classes), math.inf) if stored in test else values[name]
    return values


def _mapping(parent: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    if not isinstance(parent[key], Mapping):
        raise ValueError(f"{key} is not a mapping")
    return parent[key]


def _score(test: Mapping[str, Any], metric: str) -> float:
    required = metric in ("accuracy", "balanced_accuracy")
    value = test[metric] if required else test.get(metric)
    if value is None:
        return math.nan
    if not is_number(value) or (metric != "nll" and (value < 0 or value > 1 + 1e-6)):
        raise ValueError(f"{metric} cannot be {value!r}")
    return value if math.isfinite(value) else math.nan


def _per_class(parent: Mapping[str, Any], key: str, classes: int, largest: float) -> np.ndarray:
    values = np.array(parent[key], dtype=float)
    if values.shape != (classes,) or (values < 0).any() or (values > largest + 1e-6).any():
        raise ValueError(f"{key} does not hold one valid number for each of the {classes} classes")
    return values
