"""The table recipe as a scikit-learn estimator."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from omegaconf import DictConfig, OmegaConf
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from rs_lightning.config import CONF
from rs_lightning.config.composing import as_plain, compose
from rs_lightning.config.settings import Config
from rs_lightning.data.encoders.columns import MOST_CATEGORIES
from rs_lightning.data.groups import GroupIds
from rs_lightning.data.labels import name_of
from rs_lightning.data.table_source import Names, as_list, frame_source
from rs_lightning.errors import InputError, suggestion
from rs_lightning.numerics.tensors import usable_device
from rs_lightning.prediction.groups import row_values
from rs_lightning.prediction.predictor import Predictor
from rs_lightning.prediction.request import Request
from rs_lightning.prediction.saved_model import folder_to_save_in
from rs_lightning.run.guest import as_a_guest, guest_settings
from rs_lightning.run.pipeline import run
from rs_lightning.shift.cuts import Cut


class TableClassifier(ClassifierMixin, BaseEstimator):
    """What `rs-train data=table` trains, for a pandas, polars or pyarrow table or an array, with categories and gaps.

    Args:
        head: An option of `head=`, such as "responsible", "empirical" or "softmax".
        iterations: C, for the responsible head.
        prior: The class mix to decide under, in any form that `Predictor` takes.
        hidden, dropout, epochs, batch_size, lr: As the settings of those names. None keeps the recipe's own.
        categorical, numeric, dates, ignore: Columns by name, as for `data.categorical` and so on. An array's go by
            their position, from 0.
        day_first, max_categories: As the settings of those names under `data`.
        group: The column of each row's group, for `head="grouped"`. It is no input, and its rows are held out together.
        time: A column of dates or numbers. The latest rows then validate, and a second network learns all of them.
        calibrate: Whether the probabilities are corrected by held-out rows.
        random_state: The seed of the folds, the weights and the batches.
        device: Where to train and predict, as torch names it.
        verbose: Whether to show the epochs.

    Attributes:
        classes_: The sorted labels, in the order of `predict_proba`'s columns.

    >>> table = pd.DataFrame({"amount": [5.0, 7, 6, None, 90, 95] * 20, "shop": list("abcabc") * 20})
    >>> model = TableClassifier(epochs=20).fit(table, [False, False, False, False, True, True] * 20)
    >>> model.predict(pd.DataFrame({"amount": [6, 93], "shop": ["b", "b"]})).tolist()
    [False, True]
    """

    def __init__(
        self,
        head: str = "responsible",
        iterations: float = 4,
        prior: Any = "trained",
        *,
        hidden: Sequence[int] | None = None,
        dropout: float | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        categorical: Names = (),
        numeric: Names = (),
        dates: Names = (),
        ignore: Names = (),
        day_first: bool | None = None,
        max_categories: int = MOST_CATEGORIES,
        group: str | int | None = None,
        time: str | int | None = None,
        calibrate: bool = True,
        random_state: Any = 0,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        self.head, self.iterations, self.prior = head, iterations, prior
        self.hidden, self.dropout, self.epochs, self.batch_size, self.lr = hidden, dropout, epochs, batch_size, lr
        self.categorical, self.numeric, self.dates, self.ignore = categorical, numeric, dates, ignore
        self.day_first, self.max_categories, self.group = day_first, max_categories, group
        self.time, self.calibrate = time, calibrate
        self.random_state, self.device, self.verbose = random_state, device, verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Rows that share a value of `groups` are held out together. A row counts `sample_weight` times."""
        config = self._config()
        # scikit-learn would turn pandas's nullable booleans and integers into floats.
        y = validate_data(self, y=y.to_numpy() if isinstance(y, pd.Series) and not y.hasnans else y)
        table = self._table(X, reset=True)
        check_consistent_length(table, y, groups, sample_weight)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        names = [name_of(label) for label in classes]
        if len(set(names) - {""}) < max(2, len(names)):
            raise InputError(
                f"y needs more than one class, each with a name of its own. It has {classes[:9].tolist()}."
            )
        weights = None if sample_weight is None else _weights(sample_weight)

        kinds: dict[str, Any] = {
            name: as_list(getattr(self, name))
            for name in ("categorical", "numeric", "dates", "ignore", "group", "time")
        }
        if self._names is None:
            kinds = {kind: [_array_column(key, table) for key in keys] for kind, keys in kinds.items()}
        group, kinds["time"] = (next(map(str, kinds.pop(name)), None) for name in ("group", "time"))
        kinds["ignore"] += as_list(group)
        source = replace(
            frame_source(table, codes, day_first=self.day_first, max_categories=self.max_categories, **kinds),
            classes=names,
            labels=codes if weights is None else np.where(weights > 0, codes, -1),
            groups=None if group is None else GroupIds()(row_values(table, group, "group")),
            units=None if groups is None else pd.factorize(column_or_1d(groups), use_na_sentinel=False)[0],
            weights=weights,
        )
        if source.weights is not None:
            config = _for_weights(config, source.weights, codes)
        with as_a_guest(device := usable_device(self.device)):
            outcome = run(config, None, source)
        assert outcome is not None
        model = replace(outcome.model, groups=outcome.model.groups and replace(outcome.model.groups, name=group))
        self.classes_, self._model = classes, model
        if device.type == "cpu":  # in float32 a row's last digit depends on its place, which scikit-learn forbids
            model = replace(model, backbone=deepcopy(model.backbone).double())
        self._predictor = Predictor(model, device)
        return self

    def predict(self, X: Any, **options: Any) -> np.ndarray:
        """Each row's label. The options are those of `Predictor.predict`: `prior`, `costs`, `recall` and so on."""
        table = self._new(X)
        names = self._predictor.predict(table, **{"prior": self.prior} | options)
        return self.classes_[pd.Index(self._predictor.classes).get_indexer(names)]

    def predict_proba(self, X: Any, **options: Any) -> np.ndarray:
        """(N, K) probabilities. The options are those of `Predictor.predict_proba`."""
        table = self._new(X)
        return self._predictor.predict_proba(table, **{"prior": self.prior} | options)

    def cut(self, X: Any = None, **options: Any) -> Cut:
        """The cut for a wanted `recall`, `precision` or `top`, and what to expect from it, as `Predictor.cut` gives."""
        check_is_fitted(self)
        return self._predictor.cut(None if X is None else self._new(X), **{"prior": self.prior} | options)

    def estimate(self, X: Any, labels: Any = None, **options: Any) -> Any:
        """The class mix of new rows, and whether to trust it, as `Predictor.estimate` gives."""
        table = self._new(X)
        return self._predictor.estimate(table, labels, **options)

    def save(self, directory: str | PathLike[str]) -> None:
        """Write the model that `Predictor.load` and `rs-predict` read. They decide under `prior` by default too."""
        check_is_fitted(self)
        prior = Request.of(self._model.classes, self.prior, reading={}).prior
        if not isinstance(prior, str | torch.Tensor):
            raise InputError('An estimate cannot be saved as the prior. Set prior to its shares, or to "estimate".')
        model = replace(self._model, default_prior=prior if isinstance(prior, str) else prior.tolist())
        model.save_in(folder_to_save_in(Path(directory).expanduser()))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def _config(self) -> Config:
        if self.head == "grouped" and self.group is None:
            raise InputError("The grouped head needs group=: the column that holds each row's group.")
        seed = self.random_state
        seed = seed if isinstance(seed, int | np.integer) else _draw_seed(seed)
        settings = {
            "C": "inf" if self.iterations == np.inf else self.iterations,
            "backbone.hidden": self.hidden,
            "backbone.dropout": self.dropout,
            "epochs": self.epochs,
            "batch_size": self.batch_size,
            "lr": self.lr,
            "data.group": None if self.group is None else "given",  # a name might read as an interpolation
            "calibrate": self.calibrate,
            "seed": seed,
            "data_seed": seed,
            **guest_settings(usable_device(self.device)),
            "trainer.enable_progress_bar": bool(self.verbose),
        }
        composed = deepcopy(_table_recipe(self.head))
        for key, value in settings.items():
            if value is not None:
                OmegaConf.update(composed, key, np.asarray(value).tolist())
        return Config.of(as_plain(composed))

    def _new(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._table(X, reset=False)

    def _table(self, X: Any, *, reset: bool) -> Any:
        """A frame keeps its columns' types, and later goes by their names, of any type. Anything else is an array."""
        if reset:
            self._names = list(getattr(X, "column_names", X.columns)) if hasattr(X, "columns") else None
        if self._names is None or not hasattr(X, "columns"):
            X = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
            return pd.DataFrame(X, columns=self._names or [str(n + 1) for n in range(X.shape[1])]).infer_objects()
        numbered = isinstance(X, pd.DataFrame) and not any(isinstance(name, str) for name in X)
        if reset:
            validate_data(
                self, X if numbered or not isinstance(X, pd.DataFrame) else X.rename(columns=str), skip_check_array=True
            )
        elif numbered and hasattr(self, "feature_names_in_"):
            return self._table(X.to_numpy(), reset=False)
        return X


@cache
def _table_recipe(head: str) -> DictConfig:
    """What `rs-train data=table` composes, but with no file and no test set."""
    heads = sorted({path.stem for path in CONF.glob("head/*.yaml")} - {"custom"})
    if head not in heads:
        raise InputError(f"head must be one of {', '.join(heads)}, got {head!r}.{suggestion(str(head), heads)}")
    fixed = ["data=table", "data.path=none", "data.label=none", "data.test_fraction=0", "confusion=sparse"]
    return compose([*fixed, f"head={head}"])


def _array_column(key: Any, table: pd.DataFrame) -> Any:
    if not isinstance(key, int | np.integer):
        return key
    if not -table.shape[1] <= key < table.shape[1]:
        raise InputError(f"X has no column {key}. Its {table.shape[1]} columns count from 0.")
    return table.columns[key]


def _draw_seed(state: Any) -> int:
    """None takes a fresh seed, and not one from NumPy's global stream."""
    return int((np.random.RandomState() if state is None else check_random_state(state)).randint(2**31))


def _for_weights(config: Config, weights: np.ndarray, labels: np.ndarray) -> Config:
    """An epoch's validation counts each row once, so its best need not be the best if a class's weights differ."""
    varied = pd.Series(weights[weights > 0]).groupby(labels[weights > 0]).nunique().max() > 1
    return config.model_copy(update={"monitor": None}) if varied else config


def _weights(values: Any) -> np.ndarray:
    weights = check_array(values, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.ndim != 1 or weights.min() < 0 or not weights.any():
        raise InputError("sample_weight must be one number per row: none negative, and at least one non-zero.")
    return weights
