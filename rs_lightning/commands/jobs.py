"""What rs-train does with each config that Hydra hands it."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from rs_lightning.commands.earlier_choices import Defaults
from rs_lightning.commands.printing import brief_result, print_result
from rs_lightning.commands.search import objective_value
from rs_lightning.commands.sweep import Sweep, override, recorded
from rs_lightning.config.composing import as_plain, compose, config_loader, means_default, refuse_unread
from rs_lightning.config.identity import effective_settings, identity
from rs_lightning.config.settings import Config
from rs_lightning.data.listed_content import listed_content
from rs_lightning.errors import InputError, Interrupted, error_message, exiting_on_signals
from rs_lightning.run.job import complete
from rs_lightning.run.ranks.peers import Peers
from rs_lightning.stored.directory import discard_if_unused, place_in_sweep
from rs_lightning.stored.migrations.configs import current_config


@dataclass(frozen=True)
class Jobs:
    """What a command's jobs share. A launcher may send it to a process of its own."""

    config_dir: str | None
    config_name: str
    defaults: Defaults | None  # those of an earlier release, if the directory began under them
    peers: Peers | None
    sweep: Sweep | None = None

    def run(self, composed: DictConfig) -> float | None:
        """In a search, returns the objective's value."""
        hydra = HydraConfig.get()
        directory, typed = Path(hydra.runtime.output_dir), list(hydra.overrides.task)
        if self.sweep is None:
            self._alone(composed, typed, directory)
            return None
        result = None
        with exiting_on_signals(), recorded(self.sweep.path, typed) as note_directory:
            print(brief_result(result := self._complete(composed, typed, directory, note_directory)))
        return objective_value(self.sweep.objective, result) if self.sweep.objective else None

    def _alone(self, composed: DictConfig, typed: list[str], directory: Path) -> None:
        try:
            print_result(self._complete(composed, typed, directory))
        except Interrupted:
            print(
                f"Stopped. To resume, repeat the command with {override('hydra.run.dir', directory)}", file=sys.stderr
            )
            raise
        except Exception as error:
            if isinstance(error, InputError) or not any(directory.iterdir()):
                discard_if_unused(directory)
            sys.exit(error_message(error))  # before Hydra adds a line of its own
        print(f"Run directory: {directory}")

    def _complete(
        self, composed: DictConfig, typed: list[str], directory: Path, note: Callable[[Path], None] | None = None
    ) -> dict[str, Any]:
        config = self._config(composed, typed)
        settings, sweep = identity(config), self.sweep and self.sweep.path
        settings |= listed_content(config.data)
        if directory.resolve() == sweep:
            directory = place_in_sweep(sweep, settings)
        if note:
            note(directory)
        matter = {*effective_settings(config.plain()), "experiment"}
        name = " ".join(word for word in typed if _key(word) in matter) or f"head={config.head.name}"
        group = f"{sweep.parent.name}/{sweep.name}" if sweep else None
        return complete(config, settings, directory, name=name, sweep=group, peers=self.peers)

    def _config(self, composed: DictConfig, typed: list[str]) -> Config:
        plain = as_plain(composed)
        meant = [word for word in typed if not means_default(word, plain)]
        if meant != typed:
            plain = as_plain(compose(meant, config_loader(self.config_dir), self.config_name))
        plain = current_config(plain)  # a user's own config file is a stored one too
        refuse_unread(plain, composed, typed)
        if self.defaults and plain != (as_begun := self.defaults(plain, set(map(_key, meant)))):
            print("This directory keeps the defaults that it began with. A new one gets today's.", file=sys.stderr)
            plain = as_begun
        return Config.of(plain)


def _key(override: str) -> str:
    return override.partition("=")[0].lstrip("+")
