"""What the run behind `continue_from` or `backbone=retrained` has learned. Its directory is only read."""

import warnings
from pathlib import Path

import yaml

from rs_lightning.backbones.tabular import member_count
from rs_lightning.config.identity import changes_rows, differences, identity
from rs_lightning.config.settings import Config, SplitPlan
from rs_lightning.data.contents import row_keys
from rs_lightning.data.holding_out import prepared
from rs_lightning.data.learned import Learned
from rs_lightning.data.source import TEST, Source
from rs_lightning.errors import InputError
from rs_lightning.prediction.saved_model import find_model
from rs_lightning.run.splitting import split
from rs_lightning.stored.directory import CONFIG, LEARNED, MARKER, RUN_FORMAT, read_marker, stored_identity
from rs_lightning.stored.migrations.configs import current_config

_OF_THE_SPLIT = {"imbalance", "data_seed", *(f"data.{key}" for key in SplitPlan.model_fields)}
_OTHER_FILE = {"data.path", "the content of data.path"}


class EarlierRows:
    def __init__(self, config: Config, given: str) -> None:
        self.directory = find_model(Path(given).expanduser()).resolve().parent
        self._differing: set[str] | None = None  # the settings of the rows; unknown for a model without its run
        if (self.directory / MARKER).exists():
            self._differing = set(filter(changes_rows, differences(stored_identity(self.directory), identity(config))))

    def learned(self, source: Source) -> Learned | None:
        """`source` has the earlier model's encoder. The first two releases kept no record, but split by a seed."""
        differing = self._differing
        if differing is not None and (self.directory / LEARNED).exists():
            return Learned.load(self.directory / LEARNED)
        if differing is not None and differing <= _OF_THE_SPLIT and read_marker(self.directory)["format"] < RUN_FORMAT:
            return self._split_again(source)
        unknown = f"{self.directory} keeps no record of the rows that its model learned"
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

    def _split_again(self, source: Source) -> Learned:
        config = Config.of(current_config(yaml.safe_load((self.directory / CONFIG).read_bytes())))
        source, backbone = prepared(source, config.data), config.backbone.plain()
        members = backbone.get("members") if str(backbone.get("_target_")).endswith(".Tabular") else 1
        _, data, _ = split(source, config, member_count(members, len(source.classes)))
        return Learned.of(data.train, row_keys(data.train.inputs, data.encoder))
