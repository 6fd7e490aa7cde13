"""One result.json, checked and cut down to what the report needs."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rs_lightning.errors import InputError
from rs_lightning.files import read_json
from rs_lightning.jobs.settings import RESULT_FORMAT, effective_settings, flatten
from rs_lightning.report.naming import METRICS, PRIORS, REPLICATE_KEYS, is_number

SCORES = [(prior, metric) for prior in PRIORS for metric in METRICS]
Replicate = tuple[Any, ...]


@dataclass
class Run:
    name: str
    settings: dict[str, Any]  # all that can change the result, but for the seeds
    replicate: Replicate  # the values of REPLICATE_KEYS
    config_keys: set[str]
    classes: list[str]
    train_counts: np.ndarray
    scores: np.ndarray  # in the order of SCORES; NaN where undefined
    recall: dict[str, np.ndarray]  # by prior


def comparable(key: str, value: Any) -> Any:
    """A setting's value in a form that hashes, and that is equal however it was spelt."""
    if isinstance(value, list | dict):
        return json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)
    if key == "C" and isinstance(value, str) and value.lower() in ("inf", ".inf", "infinity"):
        return math.inf
    return "nan" if isinstance(value, float) and math.isnan(value) else value


def read_run(path: Path, name: str) -> Run:
    result = read_json(path, RESULT_FORMAT)
    try:
        return _parse(result, name)
    except KeyError as error:
        raise InputError(f"{path} lacks the key {error}. Run it again.") from error
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}). Run it again.") from error


def _parse(result: dict[str, Any], name: str) -> Run:
    config = _mapping(result, "config")
    tests = {prior: _mapping(_mapping(result, "test"), prior) for prior in PRIORS}
    classes = [str(label) for label in result["classes"]]
    settings = {key: comparable(key, value) for key, value in effective_settings(config).items()}
    settings["head"] = str(settings.get("head", settings.get("head._target_", "unnamed")))
    replicate = tuple(settings.pop(key, None) for key in REPLICATE_KEYS)
    return Run(
        name=name,
        settings=settings,
        replicate=replicate,
        config_keys=set(flatten(config)),
        classes=classes,
        train_counts=_per_class(result, "train_counts", len(classes), math.inf),
        scores=np.array([_score(tests[prior], metric) for prior, metric in SCORES]),
        recall={prior: _per_class(test, "recall", len(classes), 1) for prior, test in tests.items()},
    )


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
