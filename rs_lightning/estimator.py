"""The table recipe as a scikit-learn estimator."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from rs_lightning.data.labels import name_of
from rs_lightning.data.table_source import frame_source
from rs_lightning.errors import InputError
from rs_lightning.prediction.inference import Inference
from rs_lightning.prediction.predictor import Predictor
from rs_lightning.runs.in_memory import fit_in_memory, table_config
from rs_lightning.shift.cuts import Cut
from rs_lightning.shift.verdict import ShiftEstimate


class TableClassifier(ClassifierMixin, BaseEstimator):
    """What `rs-train data=table` trains, for a pandas, polars or pyarrow table or an array, with categories and gaps.

    Args:
        head: An option of `head=`, such as "responsible", "empirical" or "softmax".
        iterations: C, for the responsible head.
        prior: The class mix to decide under, in any form that `Predictor` takes.
        hidden, dropout, epochs, batch_size, lr: As the settings of those names. None keeps the recipe's own.
        categorical, numeric, dates, ignore: Column names, as for `data.categorical` and so on.
        random_state: The seed of the folds, the weights and the batches.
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
        categorical: Sequence[str] = (),
        numeric: Sequence[str] = (),
        dates: Sequence[str] = (),
        ignore: Sequence[str] = (),
        random_state: Any = 0,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        self.head, self.iterations, self.prior = head, iterations, prior
        self.hidden, self.dropout, self.epochs, self.batch_size, self.lr = hidden, dropout, epochs, batch_size, lr
        self.categorical, self.numeric, self.dates, self.ignore = categorical, numeric, dates, ignore
        self.random_state, self.device, self.verbose = random_state, device, verbose

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Rows that share a value of `groups` are held out together. A row counts `sample_weight` times."""
        config = self._config()
        y = validate_data(self, y=y)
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

        kinds = {name: getattr(self, name) for name in ("categorical", "numeric", "dates", "ignore")}
        source = replace(
            frame_source(table, codes, **kinds),
            classes=names,
            labels=codes if weights is None else np.where(weights > 0, codes, -1),
            units=None if groups is None else pd.factorize(column_or_1d(groups), use_na_sentinel=False)[0],
        )
        model = fit_in_memory(source, config, weights, torch.device(self.device), verbose=bool(self.verbose))
        self.classes_, self._model = classes, model
        if self.device == "cpu":  # in float32 a row's last digit depends on its place, which scikit-learn forbids
            model = replace(model, backbone=deepcopy(model.backbone).double())
        self._predictor = Predictor(Inference(model, self.device))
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

    def estimate(self, X: Any, labels: Any = None, *, confidence: float = 0.95) -> ShiftEstimate:
        """The class mix of new rows, and whether to trust it. `labels` has None or NaN where a label is unknown."""
        table = self._new(X)
        return self._predictor.estimate(table, labels=labels, confidence=confidence)

    def save(self, directory: str | PathLike[str]) -> None:
        """Write the model that `Predictor.load` and `rs-predict` read. They decide under the prior given to them."""
        check_is_fitted(self)
        if ((directory := Path(directory).expanduser()) / "run.json").exists():
            raise InputError(f"{directory} holds a run, whose model this would replace. Choose another directory.")
        self._model.save(directory)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def _config(self) -> dict[str, Any]:
        seed = self.random_state
        seed = seed if isinstance(seed, int | np.integer) else _draw_seed(seed)
        overrides = {
            "C": "inf" if self.iterations == np.inf else self.iterations,
            "backbone.hidden": self.hidden,
            "backbone.dropout": self.dropout,
            "epochs": self.epochs,
            "batch_size": self.batch_size,
            "lr": self.lr,
            "seed": seed,
            "data_seed": seed,
        }
        return table_config(self.head, {key: np.asarray(value).tolist() for key, value in overrides.items()})

    def _new(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._table(X, reset=False)

    def _table(self, X: Any, *, reset: bool) -> Any:
        """A frame keeps its columns' types, and later goes by their names. Anything else is an array."""
        if not hasattr(X, "columns") or (hasattr(X, "iloc") and not any(isinstance(name, str) for name in X)):
            X = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
            names = getattr(self, "feature_names_in_", [str(n + 1) for n in range(X.shape[1])])
            return pd.DataFrame(X, columns=names).infer_objects()
        if reset or not hasattr(self, "feature_names_in_"):
            validate_data(self, X, reset=reset, skip_check_array=True)
            if not reset:
                return self._table(np.asarray(X), reset=False)
        return X


def _draw_seed(state: Any) -> int:
    """None takes a fresh seed, and not one from NumPy's global stream."""
    return int((np.random.RandomState() if state is None else check_random_state(state)).randint(2**31))


def _weights(values: Any) -> np.ndarray:
    weights = check_array(values, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.ndim != 1 or weights.min() < 0 or not weights.any():
        raise InputError("sample_weight must be one number per row: none negative, and at least one non-zero.")
    return weights
