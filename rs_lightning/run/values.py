"""What each stage hands to the next."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lightning.pytorch import LightningDataModule, Trainer
from torch import Tensor

from rs_lightning.backbones.transfer import Transfer
from rs_lightning.data.encoders import Encoder, TensorEncoder
from rs_lightning.data.learned import Learned
from rs_lightning.data.source import Data
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.run.earlier import EarlierRun
from rs_lightning.run.earlier_rows import EarlierRows
from rs_lightning.run.scoring import HeldOut
from rs_lightning.training.classifier import Classifier
from rs_lightning.training.history import Trace


@dataclass(frozen=True)
class Pretrained:
    """A trained network. Its last layer is a stand-in until the classes are known."""

    backbone: Transfer
    config: dict[str, Any]  # rebuilds it from a saved model alone


@dataclass(frozen=True)
class Start:
    """What the backbone or an earlier run settles before the data is read."""

    members: Callable[[int], int]  # for so many classes, how many networks can each hold out a fold
    fit_encoder: Callable[[Any], Encoder] | None  # preprocessing, in place of the source's own
    pretrained: Pretrained | None
    earlier: EarlierRun | None
    earlier_rows: EarlierRows | None
    began_earlier: bool  # as in `Folder`


@dataclass(frozen=True)
class Examples:
    """Either `splits` or the user's own `module` holds them."""

    classes: list[str]
    counts: dict[str, list[int]]  # per split
    sample: Any  # a batch, as the backbone gets it
    splits: Data | None = None
    module: LightningDataModule | None = None
    drawn: list[int] | None = None  # the labels of an epoch, where a user's sampler draws another mix than the data's
    weighted: list[float] | None = None  # the training counts under sample weights
    more: dict[str, "Examples"] = field(default_factory=dict)  # those of the "tested" and the "saved" network
    learned: Learned | None = None  # by the saved network, and by those that it builds on
    notes: Sequence[str] = ()  # on how the rows were split
    began_earlier: bool = False  # as in `Folder`

    @property
    def input_shape(self) -> list[int] | None:
        return list(self.sample.shape[1:]) if isinstance(self.sample, Tensor) else None

    @property
    def encoder(self) -> Encoder:
        return self.splits.encoder if self.splits else TensorEncoder(self.input_shape)

    @property
    def preprocessed_by_us(self) -> bool:
        """Then an example is the same in every epoch, and a frozen backbone's features can be kept."""
        return self.encoder.kind is not None


@dataclass(frozen=True)
class Fitted:
    """With a frozen backbone, `classifier` has its last layer alone, and `module` and `splits` hold features."""

    model: SavedModel
    classifier: Classifier
    module: LightningDataModule
    splits: Data | None
    data: Examples
    trainer: Trainer
    training: dict[str, Any]  # what result.json says of it
    trace: Trace | None  # the head's prior over time; None if training had ended before
    mixes: dict[str, Tensor] | None = None  # of a grouped run's test groups, (G, K): the true ones, and estimates


class Trained(NamedTuple):
    """Often one network. Split by time, a second learns all rows before the test, and with `refit` a third all rows."""

    validated: Fitted
    tested: Fitted
    saved: Fitted


@dataclass(frozen=True)
class Scored:
    model: SavedModel  # to be saved, with its calibration
    trained: Trained
    val: HeldOut
    test: HeldOut | None
    test_mixes: dict[str, dict[str, Any]] = field(default_factory=dict)  # as in result.json


@dataclass(frozen=True)
class Outcome:
    model: SavedModel
    result: dict[str, Any] | None  # the content of result.json, for a run with a folder
