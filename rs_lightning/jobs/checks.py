"""The checks on a config that need neither torch nor the data."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

from rs_lightning.errors import InputError
from rs_lightning.jobs.settings import flatten

Rule = tuple[Callable[[Any], bool], str]


def _number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= sys.float_info.max


def _whole(least: int, most: int) -> Rule:
    return lambda v: type(v) is int and least <= v <= most, f"a whole number from {least} to {most:,}"


def _or(rule: Rule, word: str) -> Rule:
    return lambda v: v == word or rule[0](v), f"{rule[1]}, or {word}"


def _one_of(*choices: str) -> Rule:
    return lambda v: v in choices, f"{', '.join(choices[:-1])} or {choices[-1]}"


def _optional(rule: Rule) -> Rule:
    return lambda v: v is None or rule[0](v), f"{rule[1]}, or null"


_WITHOUT_COLUMNS = ("folder", "gmm", "mnist", "fashion_mnist", "cifar10", "cifar100")
_MOST_EXAMPLES = 10**8
_SEED = _whole(0, 2**64 - 1)
_FLAG: Rule = (lambda v: isinstance(v, bool), "true or false")
_FRACTION: Rule = (lambda v: _number(v) and 0 <= v < 1, "a fraction from 0 to below 1")
_RATIO: Rule = (lambda v: _number(v) and v >= 1, "the largest class's size over the smallest's: 1 or more, such as 100")
_ALPHA = _optional((lambda v: _number(v) and v >= 0, "a Beta distribution's alpha, such as 0.2 or 1"))
_PROFILE: Rule = (
    lambda v: v in ("exponential", "step", "benford") or (isinstance(v, list) and all(map(_number, v))),
    "exponential, step, benford, or a list of shares such as [5,2,1]",
)
_RULES: dict[str, Rule] = {
    "C": _or(_whole(0, 100_000), "inf"),
    "batch_size": _whole(1, 10**9),
    "imbalance": _optional(_RATIO),
    "seed": _SEED,
    "data_seed": _SEED,
    "epochs": _or(_whole(1, 10**6), "auto"),
    "auto_steps": _optional(
        (lambda v: isinstance(v, list) and len(v) == 2 and all(map(_number, v)), "a range such as [300,1000]")
    ),
    "lr": (lambda v: _number(v) and v > 0, "a number above 0"),
    "label_smoothing": _FRACTION,
    "monitor": _optional((lambda v: str(v).startswith("val"), "a validation metric such as val/trained/nll")),
    "patience": _optional(_whole(1, 10**6)),
    "objective": _optional((lambda v: str(v).startswith("val/"), "a validation metric such as val/trained/nll")),
    "continue_from": _optional((lambda v: isinstance(v, str), "a finished run's directory")),
    "plots": _FLAG,
    "confusion": _optional(_one_of("dense", "sparse")),
    "head.memory": (lambda v: v == "auto" or (_number(v) and v >= 0), "auto, or a number of samples from 0 up"),
    "head.persist": _FLAG,
    "head.gradient": _optional(_FLAG),
    "head.ignores": (lambda v: isinstance(v, list), "a list of settings such as [C,memory]"),
    "head.init": _one_of("counts", "uniform"),
    "data.val_fraction": _optional(_FRACTION),
    "data.test_fraction": _FRACTION,
    "data.profile": _PROFILE,
    "data.test_profile": _PROFILE,
    "data.test_imbalance": _optional(_RATIO),
    "data.train_size": _optional(_whole(1, _MOST_EXAMPLES)),
    "data.val_size": _optional(_whole(0, _MOST_EXAMPLES)),
    "data.test_size": _optional(_whole(1, _MOST_EXAMPLES)),
    "data.keep_classes": _optional((lambda v: isinstance(v, list), "a list of class names such as [cat,dog]")),
    "data.split_by": _optional((lambda v: type(v) in (str, int), "the name of one column")),
    "data.split_time": _optional((lambda v: v is True or type(v) in (str, int), "the name of one column, or true")),
    "data.folds": _optional(_whole(2, 1000)),
    "data.fold": _optional(_whole(0, 999)),
    "data.batches": _one_of("shuffled", "group", "ordered"),
    "data.shift": _whole(0, 1024),
    "data.flip": _FLAG,
    "data.workers": _whole(0, 256),
    "data.mixup": _ALPHA,
    "data.cutmix": _ALPHA,
    "data.similar_labels": _one_of("refuse", "merge", "keep"),
    "data.compress_tails": _FLAG,
    "data.max_categories": _optional(_whole(1, 100_000)),
    "data.header": _optional(_FLAG),
    "data.day_first": _optional(_FLAG),
    "data.trust_labels": _optional(_FLAG),
    "backbone.frozen": _FLAG,
    "trainer.num_nodes": _optional(_whole(1, 10**4)),
    "trainer.strategy": (
        lambda v: not any(word in str(v) for word in ("spawn", "fork", "notebook", "fsdp", "deepspeed")),
        "ddp or a variant of it, since rs-train starts the processes itself and saves whole models",
    ),
}


def check_config(config: Mapping[str, Any]) -> None:
    flat = flatten(config)
    for key, (accepts, wanted) in _RULES.items():
        if key in flat and not accepts(flat[key]):
            raise InputError(f"{key} must be {wanted}. Got {key}={flat[key]}.")
    for profile, ratio in (("data.profile", "imbalance"), ("data.test_profile", "data.test_imbalance")):
        if flat.get(profile) == "step" and flat.get(ratio) is None:
            raise InputError(f"{profile}=step needs the height of the step. Add {ratio}=100, for example.")
    folds, fold = flat.get("data.folds"), flat.get("data.fold")
    if flat.get("data") != "custom" and ((folds is None) != (fold is None) or (folds and fold >= folds)):
        raise InputError(
            "Cross-validation needs data.folds, and a data.fold from 0 to one below it. To run all five of five: "
            "rs-train -m data.folds=5 data.fold=0,1,2,3,4"
        )
    if (flat.get("data.val_fraction") or 0) + (1 / folds if folds else flat.get("data.test_fraction", 0)) >= 1:
        raise InputError("data.val_fraction and the test set leave nothing to train on. Lower either share.")
    for key in ("data.split_by", "data.split_time"):
        if flat.get(key) is not None and flat.get("data") in _WITHOUT_COLUMNS:
            raise InputError(
                f"data={flat['data']} has no columns, so {key} cannot apply. It works with data=table, text and "
                "arrays, and with data=image_table, which lists image files in a table."
            )
    if flat.get("trainer.limit_test_batches") == 0:
        raise InputError("A run ends with a test, so trainer.limit_test_batches cannot be 0. Use 1 for a quick one.")
    if flat.get("data") == "gmm" and None in (flat.get(f"data.{split}_size") for split in ("train", "val", "test")):
        raise InputError("data=gmm draws its points, so it needs data.train_size, data.val_size and data.test_size.")
