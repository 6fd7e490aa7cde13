"""rs-train: one run, or a sweep of them."""

import io
import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rs_lightning.commands.recipes import under_kept_recipes
from rs_lightning.commands.search import objective_value, searches
from rs_lightning.commands.sweep import SweepSummary, override, recorded
from rs_lightning.errors import InputError, Interrupted, error_message, exiting_on_signals, suggestion
from rs_lightning.jobs.checks import check_config
from rs_lightning.jobs.directory import directory_name, discard_if_unused, identity
from rs_lightning.jobs.settings import CONF, Job, flatten
from rs_lightning.launch.job import complete
from rs_lightning.launch.team import join, teamwork
from rs_lightning.runs.printing import brief_result, print_result

_GROUPS_WITH_TARGETS = ("backbone", "data", "head", "optimizer", "scheduler")
_HYDRA_FLAG = re.compile("--(cfg|package|info)=")


def main(argv: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # for a `_target_` in the user's own folder
    arguments = _with_custom_groups(sys.argv[1:] if argv is None else argv)
    if flag := next((word for word in arguments if re.match(r"--[\w.]+=", word) and not _HYDRA_FLAG.match(word)), None):
        sys.exit(
            f"Error: Write {flag[2:]}, without the hyphens. For wandb agent, end the sweep file's command with "
            "${args_no_hyphens}."
        )
    SweepSummary.under_way = None
    with _as_hydra_expects(arguments), teamwork():
        try:
            with exiting_on_signals():
                under_kept_recipes(hydra.main(str(CONF), "config", version_base="1.3")(_task))
        except (HydraException, OmegaConfBaseException) as error:
            sys.exit(f"Error: {_explain(error)}")
        except BrokenPipeError:  # as in `rs-train --help | head`
            sys.stdout = None
            sys.exit(1)
        except Exception as error:
            sys.exit(SweepSummary.under_way.explain(error) if SweepSummary.under_way else error_message(error))


@contextmanager
def _as_hydra_expects(arguments: list[str]) -> Iterator[None]:
    """Hydra reads sys.argv, and prints errors its own way unless it is asked to raise them."""
    argv, environment = sys.argv, dict(os.environ)
    sys.argv, os.environ["HYDRA_FULL_ERROR"] = [argv[0], *arguments], "1"
    try:
        yield
    finally:
        sys.argv = argv
        os.environ.clear()  # of what Lightning and wandb set, too
        os.environ.update(environment)


def _task(composed: DictConfig) -> float | None:
    """In a search, returns the objective's value."""
    hydra_config = HydraConfig.get()
    directory = Path(hydra_config.runtime.output_dir)
    typed = list(hydra_config.overrides.task)
    if hydra_config.mode != RunMode.MULTIRUN:
        try:
            _single(composed, directory, typed)
        except Exception as error:
            sys.exit(error_message(error))  # before Hydra adds a line of its own
        return None
    result, sweep = None, Path(hydra_config.sweep.dir).resolve()
    # A launcher may run this in a process of its own.
    with exiting_on_signals(), teamwork(), recorded(sweep, typed) as place:
        config = _checked(composed)
        peers = join(config["trainer"])
        settings = identity(config)
        if directory.resolve() == sweep:
            directory /= directory_name(settings)
        place(directory)
        job = Job(config, directory, _name(typed, settings), sweep=f"{sweep.parent.name}/{sweep.name}")
        print(brief_result(result := complete(job, settings, peers)))
    return objective_value(composed.objective, result) if searches(hydra_config.sweeper) else None


def _single(composed: DictConfig, directory: Path, typed: list[str]) -> None:
    try:
        config = _checked(composed)
        peers = join(config["trainer"])
        settings = identity(config)
    except Exception:
        _remove_if_empty(directory)
        raise
    try:
        result = complete(Job(config, directory, _name(typed, settings)), settings, peers)
    except Interrupted:
        print(f"Stopped. To resume, repeat the command with {override('hydra.run.dir', directory)}", file=sys.stderr)
        raise
    except InputError:
        discard_if_unused(directory)
        raise
    print_result(result)
    print(f"Run directory: {directory}")


def _checked(composed: DictConfig) -> dict[str, Any]:
    if missing := sorted(OmegaConf.missing_keys(composed)):
        raise InputError(f"This config needs {' and '.join(f'{key}=...' for key in missing)} on the command line.")
    config = _finite(OmegaConf.to_container(composed, resolve=True))
    check_config(config)
    return config


def _finite(value: Any) -> Any:
    """JSON has no infinity, so `C=inf` is kept as text."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _name(typed: list[str], settings: dict[str, Any]) -> str:
    """The typed settings that matter to this job."""
    matter = [word for word in typed if word.split("=")[0].lstrip("+") in {*settings, "experiment"}]
    return " ".join(matter) or f"head={settings['head']}"


def _with_custom_groups(arguments: list[str]) -> list[str]:
    """`backbone._target_=...` also selects `backbone=custom`, which leaves the default backbone's arguments behind."""
    keys = [argument.split("=")[0].lstrip("+") for argument in arguments]
    arguments = list(arguments)
    for group in _GROUPS_WITH_TARGETS:
        if f"{group}._target_" in keys and group not in keys:
            place = keys.index(f"{group}._target_")
            arguments.insert(place, f"{group}=custom")
            keys.insert(place, group)
    return arguments


def _explain(error: Exception) -> str:
    """Hydra's message, without its search path, and with the nearest known name."""
    text = str(error)
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, option = error.missing_cfg_file.rpartition("/")
        return (
            f"There is no {group}={option}.{suggestion(option, error.options)} Choose from: {', '.join(error.options)}."
        )
    if unknown := re.match(r"Could not override '([^']+)'", text):
        return _unknown_setting(unknown[1])
    if "OverrideParseException" in type(error).__name__:
        return (
            f"Cannot read {getattr(error, 'override', 'an argument')!r}. Write key=value, and quote a value with "
            "spaces, commas, brackets or accents twice, as in \"data.path='my file (2).csv'\"."
        )
    return text


def _unknown_setting(key: str) -> str:
    """Name the options that have this key, or else the nearest key that any has."""
    owners: dict[str, list[str]] = {"experiment": []}
    for path in sorted(CONF.glob("**/*.yaml")):
        at_top = path.parent == CONF or path.read_text(encoding="utf-8").startswith("# @package _global_")
        content: Any = OmegaConf.to_container(OmegaConf.load(path))
        for known in flatten(content if at_top else {path.parent.name: content}):
            owners.setdefault(known, []).extend(
                [f"{path.parent.name}={path.stem}"] * known.startswith(path.parent.name)
            )
    if key == "optimizer.lr":
        return "The learning rate is set by lr=..., for any optimizer."
    if owners.get(key):
        return f"{key} is a setting of {', '.join(owners[key])}. Add one of those to the command."
    return f"There is no setting {key}.{suggestion(key, owners)} --help lists them, and +{key}=... adds one."


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()
