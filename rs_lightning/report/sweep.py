"""A sweep's runs grouped into settings, with the keys that tell the settings apart."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rs_lightning.errors import InputError
from rs_lightning.report.naming import PRIORS, REPLICATE_KEYS, belongs_to_head, describe, order
from rs_lightning.report.results import Replicate, Run, comparable_settings
from rs_lightning.report.scan import Problem, scan

_GROUPS = ("data", "backbone", "optimizer", "scheduler", "trainer")
_FIRST_KEYS = ("data", "backbone", "imbalance", "batch_size")
_SEEDS_LISTED = 20


@dataclass
class Setting:
    """Runs that differ in their seeds and their fold alone."""

    values: dict[str, Any]
    runs: dict[Replicate, Run] = field(default_factory=dict)

    @property
    def folds(self) -> int | None:
        folds = self.values.get("data.folds")
        return folds if isinstance(folds, int) and folds > 1 else None

    def pick(self, keys: Sequence[str]) -> tuple[Any, ...]:
        return tuple(self.values.get(key) for key in keys)

    def named(self, keys: Sequence[str]) -> dict[str, Any]:
        return {key: self.values.get(key) for key in keys}


@dataclass
class Sweep:
    directory: Path
    settings: list[Setting]
    head_keys: list[str]  # `head`, and the swept keys that are a head's own
    shared_keys: list[str]  # the other swept keys: heads are compared only where these agree
    problems: list[Problem]
    duplicates: list[str]

    @property
    def keys(self) -> list[str]:
        return self.head_keys + self.shared_keys

    @property
    def heads(self) -> list[str]:
        return sorted({setting.values["head"] for setting in self.settings}, key=lambda head: order([head]))

    @property
    def varying_keys(self) -> list[str]:
        return [key for key in self.keys if key != "head" or len(self.heads) > 1]

    @property
    def runs(self) -> list[Run]:
        return [run for setting in self.settings for run in setting.runs.values()]

    @property
    def run_count(self) -> int:
        return len(self.runs)

    @property
    def priors(self) -> list[str]:
        """Those under which some run has scores."""
        return [prior for prior in PRIORS if any(f"test/{prior}/accuracy" in run.logged for run in self.runs)]

    def blocks(self) -> list[list[Setting]]:
        """The settings in sets that differ in the head alone."""
        blocks = defaultdict(list)
        for setting in self.settings:
            blocks[setting.pick(self.shared_keys)].append(setting)
        return list(blocks.values())


def read_sweep(directory: Path) -> Sweep:
    if not directory.is_dir():
        reason = "is a file" if directory.exists() else "does not exist"
        raise InputError(f"{directory} {reason}. Give the sweep's directory, its hydra.sweep.dir.")
    runs, problems = scan(directory)
    if not runs:
        advice = "".join(f"\n  {problem}" for problem in problems) or " Give the sweep's hydra.sweep.dir."
        raise InputError(f"{directory} holds no finished run: no usable result.json at any depth.{advice}")
    settings, duplicates = _group(runs)
    head_keys, shared_keys = _swept_keys(settings)
    settings.sort(key=lambda setting: order(setting.pick([*shared_keys, "head", *reversed(head_keys[1:])])))
    problems += _missing_seeds(settings, head_keys + shared_keys, problems)
    return Sweep(directory, settings, head_keys, shared_keys, problems, duplicates)


def _group(runs: list[Run]) -> tuple[list[Setting], list[str]]:
    settings: dict[frozenset[tuple[str, Any]], Setting] = {}
    duplicates = []
    for run in runs:
        setting = settings.setdefault(frozenset(run.settings.items()), Setting(run.settings))
        first = setting.runs.setdefault(run.replicate, run)
        if first is not run:
            same = np.allclose(run.scores, first.scores, equal_nan=True)
            duplicates.append(f"{run.name} repeats {first.name}{'' if same else ', with other scores'}")
    return list(settings.values()), duplicates


def _swept_keys(settings: list[Setting]) -> tuple[list[str], list[str]]:
    """The keys that vary, less those that come with a swept group, such as a data set's own epochs."""

    def follows(key: str, causes: list[str]) -> bool:
        return len({s.pick([*causes, key]) for s in settings}) == len({s.pick(causes) for s in settings})

    keys = sorted({key for setting in settings for key in setting.values})
    head_keys = ["head"]
    if len({setting.values.get("C") for setting in settings} - {None}) > 1:
        head_keys.append("C")
    head_keys += [key for key in keys if key.startswith("head.") and not follows(key, ["head"])]

    groups: list[str] = []
    for group in _GROUPS:
        if not follows(group, groups):
            groups.append(group)
    shared_keys = groups + [key for key in keys if not belongs_to_head(key) and not follows(key, groups)]
    shared_keys.sort(key=lambda key: _FIRST_KEYS.index(key) if key in _FIRST_KEYS else len(_FIRST_KEYS))
    return head_keys, shared_keys


def _missing_seeds(settings: list[Setting], keys: list[str], named: list[Problem]) -> list[Problem]:
    """The seeds and folds that a setting lacks beside the others, but for runs that are named already."""
    replicates = sorted({replicate for setting in settings for replicate in setting.runs}, key=order)
    varying = [i for i, seeds in enumerate(zip(*replicates, strict=True)) if len(set(seeds)) > 1]
    config_keys = {key for setting in settings for run in setting.runs.values() for key in run.config_keys}
    claims = [claim for problem in named if (claim := _claim(problem, config_keys))]
    problems = []
    for setting in settings:
        lacking = [
            replicate
            for replicate in replicates
            if replicate not in setting.runs and _has_fold(setting, replicate.fold)
        ]
        for claim in claims:
            if lacking and _fits(claim, setting):
                lacking = [seeds for seeds in lacking if tuple(map(claim.get, REPLICATE_KEYS, seeds)) != seeds]
        if lacking:
            listed = [
                describe({REPLICATE_KEYS[i]: seeds[i] for i in varying if seeds[i] is not None})
                for seeds in lacking[:_SEEDS_LISTED]
            ]
            more = f" and {len(lacking) - len(listed):,} more" if len(lacking) > len(listed) else ""
            detail = f"No run with {', '.join(listed)}{more}."
            problems.append(Problem("missing", describe(setting.named(keys)), detail))
    return problems


def _has_fold(setting: Setting, fold: Any) -> bool:
    return fold is None if setting.folds is None else fold in range(setting.folds)


def _claim(problem: Problem, config_keys: set[str]) -> dict[str, Any]:
    """What is known of a lost run, in the keys that finished runs have: `experiment=...` says nothing here."""
    effective = comparable_settings(problem.settings)
    known = (key for key, value in problem.settings.items() if value is None or key in effective)
    return {key: effective.get(key) for key in known if key in config_keys}


def _fits(claim: dict[str, Any], setting: Setting) -> bool:
    return all(
        key in REPLICATE_KEYS
        or setting.values.get(key) == value
        or (belongs_to_head(key) and key not in setting.values)
        for key, value in claim.items()
    )
