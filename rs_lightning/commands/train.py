"""rs-train: one run, or a sweep of them. Hydra composes each job's config here, and goes no further."""

import io
import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import hydra
from hydra._internal.utils import get_args_parser
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rs_lightning.commands.earlier_choices import earlier_defaults, with_earlier_choices
from rs_lightning.commands.jobs import Jobs
from rs_lightning.commands.mistakes import explain
from rs_lightning.commands.search import aim, searches
from rs_lightning.commands.sweep import Sweep, plan, quoted
from rs_lightning.config import CONF
from rs_lightning.config.composing import compose, config_loader
from rs_lightning.config.settings import TrainerGroup
from rs_lightning.errors import InputError, error_message, exiting_on_signals
from rs_lightning.run.ranks.team import team
from rs_lightning.stored.records import record_plan

_GROUPS_WITH_TARGETS = ("backbone", "data", "head", "optimizer", "scheduler")
_HYDRA_FLAG = re.compile("--(cfg|package|info)=")


def main(argv: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # for a `_target_` in the user's own folder
    with _explaining_errors(), exiting_on_signals(), _keeping_environment():
        arguments = _with_custom_groups(sys.argv[1:] if argv is None else argv)
        flags = _parse(arguments)
        if flags.help or flags.hydra_help or flags.cfg or flags.info or flags.shell_completion:
            _start_hydra(arguments, None)
        else:
            arguments = with_earlier_choices(arguments, flags)
            _train(arguments, _parse(arguments))


def _train(arguments: list[str], flags: Namespace) -> None:
    """What holds for the whole command is read from its config before any job's values are filled in."""
    setup_globals()
    name, loader = flags.config_name or "config", config_loader(flags.config_dir)
    composed = compose(flags.overrides, loader, name)
    trainer = TrainerGroup.of(OmegaConf.to_object(composed.trainer), "trainer.")  # type: ignore[arg-type]
    # A launcher starts its jobs elsewhere, so this command has no peers.
    launches_here = composed.hydra.launcher._target_.endswith(".BasicLauncher")
    with team(trainer if launches_here else TrainerGroup()) as peers, _explaining_errors():
        if not (flags.multirun or composed.hydra.mode == RunMode.MULTIRUN):
            defaults = earlier_defaults([Path(composed.hydra.run.dir)])
            _start_hydra(arguments, Jobs(flags.config_dir, name, defaults, peers))
            return
        objective, added = aim(composed) if searches(composed.hydra.sweeper) else (None, [])
        sweep = Sweep(Path(composed.hydra.sweep.dir).resolve(), plan(composed, loader), objective)
        if OmegaConf.is_interpolation(composed.hydra.sweep, "dir"):  # Hydra would read the clock again
            added.append(f"hydra.sweep.dir={quoted(sweep.path)}")
        record_plan(sweep.path, sweep.planned)
        jobs = Jobs(flags.config_dir, name, earlier_defaults(list(sweep.path.glob("*"))), peers, sweep)
        end = arguments.index(flags.overrides[-1]) + 1 if flags.overrides else 0  # overrides must stand together
        try:
            _start_hydra([*arguments[:end], *added, *arguments[end:]], jobs)
        except Exception as error:
            if type(error).__module__.startswith(("submitit", "joblib")):
                sys.exit(sweep.explain_lost_job(error))
            raise
        sweep.conclude()


def _start_hydra(arguments: list[str], jobs: Jobs | None) -> None:
    """Hydra reads sys.argv, and prints errors its own way unless it is asked to raise them."""

    def task(composed: DictConfig) -> float | None:
        return jobs.run(composed) if jobs else None

    argv, sys.argv = sys.argv, [sys.argv[0], *arguments]
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        hydra.main(str(CONF), "config", version_base="1.3")(task)()
    finally:
        sys.argv = argv


def _parse(arguments: list[str]) -> Namespace:
    for word in arguments:
        if re.match(r"--[\w.]+=", word) and not _HYDRA_FLAG.match(word):
            raise InputError(
                f"Write {word[2:]}, without the hyphens. For wandb agent, end the sweep file's command with "
                "${args_no_hyphens}."
            )
    flags = get_args_parser().parse_args(arguments)
    if flags.config_path:
        raise InputError("--config-path would hide our own configs. Add yours with --config-dir.")
    return flags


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


@contextmanager
def _explaining_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        sys.exit(f"Error: {explain(error)}")
    except BrokenPipeError:  # as in `rs-train --help | head`
        sys.stdout = None
        sys.exit(1)
    except Exception as error:
        sys.exit(error_message(error))


@contextmanager
def _keeping_environment() -> Iterator[None]:
    """Lightning and wandb set variables, which a caller of `main` should not inherit."""
    environment = dict(os.environ)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(environment)
