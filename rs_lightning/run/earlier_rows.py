"""What the run behind `continue_from` or `backbone=retrained` has learned. Its directory is only read."""

import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import yaml

from rs_lightning.backbones.tabular import member_count
from rs_lightning.config.identity import changes_rows, differences, identity
from rs_lightning.config.settings import Config, SplitPlan
from rs_lightning.config.targets import build
from rs_lightning.data.contents import row_keys
from rs_lightning.data.holding_out import prepared
from rs_lightning.data.learned import Learned
from rs_lightning.data.source import TEST, Source
from rs_lightning.errors import InputError
from rs_lightning.prediction.saved_model import find_model
from rs_lightning.run.splitting import split
from rs_lightning.stored.directory import CONFIG, FIRST_RUN_FORMAT, LEARNED, MARKER, read_marker, stored_identity
from rs_lightning.stored.migrations.configs import current_config

_SAME_ROWS = {"data.path", "imbalance", "data_seed", *(f"data.{key}" for key in SplitPlan.model_fields)}
# A stored config may name no other code to run.
_READERS = [
    f"rs_lightning.data.{name}"
    for name in ("table_source.read_table", "table_source.read_text", "arrays.read_arrays", "folder.read_folder")
]
_OTHER_FILE = {"data.path", "the content of data.path"}


class EarlierRows:
    def __init__(self, config: Config, given: str) -> None:
        self._config, self.directory = config, find_model(Path(given).expanduser()).resolve().parent
        self._differing: set[str] | None = None  # the settings of the rows; unknown for a model without its run
        if (self.directory / MARKER).exists():
            self._differing = self._changed(config)

    def learned(self, source: Source) -> Learned | None:
        """`source` has the earlier model's encoder."""
        if found := self._known(source):
            return found
        unknown, differing = f"{self.directory} keeps no record of the rows that its model learned", self._differing
        if not ((source.parts == TEST).any() or (differing and ("data" in differing or differing >= _OTHER_FILE))):
            raise InputError(
                f"{unknown}, so they could end up in the test. Give new rows as data.test_path, or train it again."
            )
        warnings.warn(f"{unknown}, so the held-out rows are taken to be new to it.", stacklevel=2)
        return None

    def check_own_splits(self) -> None:
        """For a user's own DataModule, whose rows cannot be told apart here."""
        if self._differing == {"data_seed"}:
            raise InputError(
                f"With another data_seed, rows that the model in {self.directory} learned could end up in the test. "
                "Repeat that run's data_seed."
            )

    def _changed(self, config: Config) -> set[str]:
        return set(filter(changes_rows, differences(stored_identity(self.directory), identity(config))))

    def _known(self, source: Source) -> Learned | None:
        if self._differing is None:
            return None
        if (self.directory / LEARNED).exists():
            return Learned.load(self.directory / LEARNED)
        with suppress(InputError, OSError):  # its file, or the run that it built on, is gone
            if read_marker(self.directory)["format"] == FIRST_RUN_FORMAT:
                return self._split_again(source, same_rows=self._differing <= _SAME_ROWS)
        return None

    def _split_again(self, source: Source, *, same_rows: bool) -> Learned | None:
        """The first two releases kept no record, but split by a seed, and without regard to groups."""
        config = Config.of(current_config(yaml.safe_load((self.directory / CONFIG).read_bytes())))
        before = None
        if config.earlier_run and not (before := EarlierRows(self._config, config.earlier_run)._known(source)):
            return None
        if not same_rows:
            arguments = config.data.target()
            if arguments.get("_target_") not in _READERS or self._changed(config):
                return None
            with warnings.catch_warnings(action="ignore"):
                source = replace(build(arguments), fit_encoder=source.fit_encoder)
        source = prepared(replace(source, groups=None, independent=True), config.data)
        backbone = config.backbone.plain()
        members = backbone.get("members") if str(backbone.get("_target_")).endswith(".Tabular") else 1
        _, data, _ = split(source, config, member_count(members, len(source.classes)))
        return Learned.of(data.train, row_keys(data.train.inputs, data.encoder), before)
