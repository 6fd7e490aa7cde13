"""Default recipes improve between releases, and a directory keeps those that its runs were started under.

`recipes_1/` holds the first edition of each config file whose defaults have changed since.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.plugins import Plugins
from hydra.experimental.callback import Callback
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig

from rs_lightning.jobs.directory import CHECKPOINTS, RESULT


class _ComposeAgain(BaseException):
    """Hydra would turn a callback's Exception into a warning."""


class _FirstEdition(SearchPathPlugin):
    wanted = False

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if self.wanted:
            folder = Path(__file__).with_name("recipes_1")
            search_path.prepend("recipes_1", f"file://{folder}", SearchPathQuery(provider="main"))


class KeepRecipes(Callback):
    """Looks at the directory before anything is written there. Only a composed config can tell which one it is."""

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        _check(config, [Path(config.hydra.run.dir)])

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        _check(config, [path.parent for path in Path(config.hydra.sweep.dir).glob("*/config.yaml")])


def under_kept_recipes(start_hydra: Callable[[], None]) -> None:
    try:
        start_hydra()
    except _ComposeAgain:
        Plugins.instance().register(_FirstEdition)
        _FirstEdition.wanted = True
        try:
            start_hydra()
        finally:
            _FirstEdition.wanted = False


def _check(config: DictConfig, runs: list[Path]) -> None:
    if not _FirstEdition.wanted and any(map(_is_first_edition, runs)):
        print("This directory keeps the default recipes that it began with. A new one gets today's.", file=sys.stderr)
        raise _ComposeAgain


def _is_first_edition(run: Path) -> bool:
    if not ((run / RESULT).exists() or (run / CHECKPOINTS).exists()):
        return False
    try:
        return yaml.safe_load((run / "config.yaml").read_bytes()).get("recipes", 1) == 1
    except (OSError, AttributeError, yaml.YAMLError):
        return False
