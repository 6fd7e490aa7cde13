"""A directory of an earlier release goes on with the options and defaults that it began with."""

import sys
from argparse import Namespace
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

from rs_lightning.config.composing import compose, config_loader
from rs_lightning.stored.directory import earlier_configs
from rs_lightning.stored.migrations import configs

Defaults = Callable[[Mapping[str, Any], Collection[str]], dict[str, Any]]


def earlier_defaults(directories: Sequence[Path]) -> Defaults | None:
    if not (stored := earlier_configs(directories)):
        return None
    return configs.with_first_defaults if any(map(configs.has_first_defaults, stored)) else configs.with_second_defaults


def with_earlier_choices(arguments: list[str], flags: Namespace) -> list[str]:
    if not (choices := configs.earlier_choices(flags.overrides)):
        return arguments
    setup_globals()
    with suppress(HydraException, OmegaConfBaseException):  # then it is no command of that release
        composed = compose([*choices, *flags.overrides], config_loader(flags.config_dir), flags.config_name or "config")
        directories = [Path(composed.hydra.run.dir), *Path(composed.hydra.sweep.dir).glob("*")]
        if any(map(configs.has_earlier_choices, earlier_configs(directories))):
            print(f"This directory keeps {' '.join(choices)}, which it began with.", file=sys.stderr)
            start = arguments.index(flags.overrides[0])  # overrides must stand together
            return [*arguments[:start], *choices, *arguments[start:]]
    return arguments
