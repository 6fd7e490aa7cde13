"""Predictions from a saved model."""

import warnings
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rs_lightning.errors import InputError
from rs_lightning.prediction.class_maps import as_classes, batch_by_batch, decides_by_batch
from rs_lightning.prediction.deciding import policy_for, shown_estimate
from rs_lightning.prediction.file_to_file import Outcome, predict_file
from rs_lightning.prediction.groups import GroupedInput, LogitsInGroups
from rs_lightning.prediction.inference import Inference
from rs_lightning.prediction.labelled import scores, warn_of_strangers
from rs_lightning.prediction.paths import TABLES, check_output
from rs_lightning.prediction.request import Request
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.prediction.streaming import Stream
from rs_lightning.shift.cuts import Cut
from rs_lightning.shift.policy import Policy, are_estimates
from rs_lightning.shift.verdict import ShiftEstimate


class Predictor:
    """A finished run's model, with its preprocessing. Get one from `Predictor.load`.

    `x` is what the model was trained on: a DataFrame, texts, images or an array, or the path of a file or folder.

    `prior` is the class mix to decide under: "trained", "uniform", "estimate" to estimate it from `x`, the result of
    `estimate`, a dict of shares by class name, counts or shares in the order of `classes`, or a file with the columns
    `class` and `share`. An estimate that is not trusted keeps the training mix, unless `adapt` is "always".
    None is the model's own: "trained", or the `prior` of the `TableClassifier` that saved it.

    `by` gives each group of rows, such as a site or a week, an estimate of its own. Like `labels`, it is the name of a
    column of `x`, or a value per row.

    `reading` settles what a file leaves open: `sheet`, `decimal`, `encoding`, `root` and `array`, as for rs-predict.
    A table whose important column is rescaled, empty or wholly unseen is an error, unless `accept_changes` is true.

    A model of head=grouped answers for a row by all the rows of its group in `x`. Every method takes `groups` for it,
    as a column's name or a value per row, and by default reads the column of training.

    Attributes:
        classes: The class names, in the order of `predict_proba`'s columns.
        train_counts: Each class's training examples, or None if the model does not say.
    """

    def __init__(self, model: SavedModel, device: str | torch.device = "cpu") -> None:
        self._inference = Inference(model, device)
        self.classes, self.train_counts = list(model.classes), model.train_counts

    @classmethod
    def load(
        cls, run_directory: str | PathLike[str], *, trust_code: bool = False, device: str | torch.device = "cpu"
    ) -> Self:
        """Load from a run's directory, or from its `model` folder alone.

        A backbone or head from outside rs_lightning is code that loading would run, so it needs `trust_code=True`.
        """
        return cls(SavedModel.load(Path(run_directory).expanduser(), trust_code=trust_code), device)

    def predict(
        self,
        x: Any,
        *,
        prior: Any = None,
        adapt: str = "auto",
        by: Any = None,
        costs: Any = None,
        recall: Any = None,
        precision: Any = None,
        top: Any = None,
        **reading: Any,
    ) -> np.ndarray:
        """Each input's class name: the most probable, unless `costs` or one of the three cuts says otherwise.

        A model of pixels or tokens gives indices into `classes` instead, shaped like its labels.

        Args:
            x: The inputs.
            prior: The class mix to decide under.
            adapt: "auto" or "always".
            by: The rows' groups, for an estimate.
            costs: Decide for the least expected cost: `{(true, predicted): cost}`, a table or file with the columns
                `true`, `predicted` and `cost`, or a matrix with a row per true class. An unlisted error costs 1.
            recall: Such as `{"fraud": 0.8}`: predict that class above the cut that finds this share of it.
            precision: Such as `{"fraud": 0.5}`: above the cut at which this share of its predictions is right.
            top: Such as `{"fraud": 50}`: for the inputs that are likeliest to be of it.
        """
        request = self._request(prior, adapt, by, costs, recall, precision, top, reading=reading)
        if decides_by_batch(stream := Stream(self._inference, request), x):
            return as_classes(batch_by_batch(stream, x), self.classes)
        policy, _, predicted, blanks = self._decide(x, request)
        policy.decider.warn()
        names = as_classes(predicted, self.classes)
        return np.insert(names, blanks, np.array(None), axis=0) if blanks else names

    def predict_proba(
        self, x: Any, *, prior: Any = None, adapt: str = "auto", by: Any = None, **reading: Any
    ) -> np.ndarray:
        """(N, K) probabilities."""
        _, logits, _, blanks = self._decide(x, self._request(prior, adapt, by, reading=reading))
        probabilities = logits.softmax(1).numpy()
        return np.insert(probabilities, blanks, np.nan, axis=0) if blanks else probabilities

    def predict_file(
        self,
        source: str | PathLike[str],
        output: str | PathLike[str] | None = None,
        *,
        keep: str | Sequence[str] = (),
        label: str | None = None,
        prior: Any = None,
        adapt: str = "auto",
        by: Any = None,
        costs: Any = None,
        recall: Any = None,
        precision: Any = None,
        top: Any = None,
        **reading: Any,
    ) -> Outcome:
        """What rs-predict does: `predict` for a file or folder of any size, a chunk at a time.

        Args:
            source: The inputs.
            output: A .csv, .tsv or .parquet file for each input's class and probabilities. It appears once whole.
            keep: The columns to copy there.
            label: The column of known answers, which may have gaps. They are scored, and inform `prior="estimate"`.
        """
        path = None if output is None else Path(output).expanduser()
        if path:
            check_output("output", path, TABLES, [source, prior, costs])
        if not (path or label or recall or precision or top):  # as for `estimate`
            reading["accept_changes"] = True
        request = self._request(prior, adapt, by, costs, recall, precision, top, reading=reading)
        columns = [keep] if isinstance(keep, str) else list(keep)
        outcome = predict_file(Stream(self._inference, request, label), Path(source), path, columns)
        if label is not None and not outcome.scores:
            problem = f"Nothing to score: no cell of {label!r} is a class of this model. Check the column."
            if path is None:
                raise InputError(problem)
            warnings.warn(problem, stacklevel=2)
        return outcome

    def cut(
        self,
        x: Any = None,
        *,
        prior: Any = None,
        adapt: str = "auto",
        by: Any = None,
        recall: Any = None,
        precision: Any = None,
        top: Any = None,
        **reading: Any,
    ) -> Cut:
        """The cut that `predict` makes, with the recall and precision to expect in `x` or else in the long run."""
        request = self._request(prior, adapt, by, None, recall, precision, top, reading=reading)
        return (self._without_rows(request) if x is None else self._decide(x, request)[0]).decider.cut()

    def score(
        self,
        x: Any,
        labels: Any,
        prior: Any = None,
        *,
        adapt: str = "auto",
        by: Any = None,
        costs: Any = None,
        recall: Any = None,
        precision: Any = None,
        top: Any = None,
        **reading: Any,
    ) -> dict[str, Any]:
        """The scores of result.json for what `predict` gives. `labels` are None or NaN where unknown."""
        request = self._request(prior, adapt, by, costs, recall, precision, top, reading=reading)
        priors = prior.values() if are_estimates(prior) else [prior]
        if any(isinstance(each, ShiftEstimate) and each.labelled for each in priors):
            warnings.warn("This estimate was fitted to labels. Leave those out here, or they flatter it.", stacklevel=2)
        stream = Stream(self._inference, request, labels, blind=True)
        rows = stream.gathered(x)
        if rows.labels is None:
            raise InputError("There are no labels to score. Pass one per row, or the name of their column.")
        warn_of_strangers(stream)
        policy = policy_for(stream, [rows])
        logits, predicted = policy(rows.logits, rows.groups)
        policy.decider.warn()
        return scores(self._inference.model, logits, rows.labels, predicted)

    def estimate(self, x: Any, labels: Any = None, *, by: Any = None, confidence: float = 0.95, **reading: Any) -> Any:
        """The class mix of new inputs, with intervals and a verdict: a `ShiftEstimate`. Print it.

        `labels` are None or NaN where unknown. A random few make the estimate hold under any drift.
        With `by`, the result is a dict of estimates by each group's value as text, which can also `plot(path)`.
        """
        reading["accept_changes"] = True  # the verdict tells of them, and no row is decided
        stream = Stream(self._inference, self._request("estimate", by=by, reading=reading), labels)
        for _ in stream.read(x):
            pass
        stream.estimate(confidence)
        return shown_estimate(stream)

    def group_mixes(self, x: Any, **reading: Any) -> pd.DataFrame:
        """Each group's estimated class mix: the mean of its rows' probabilities. A row for each group, by its name."""
        request = self._request("trained", reading=reading)
        rows = GroupedInput(self._inference, x, request.groups, request.reading)
        in_groups = LogitsInGroups(self._inference, rows)
        return in_groups.mixes(self._inference.rule("trained"), rows.ids.names, self.classes)

    def export_onnx(
        self,
        path: str | PathLike[str],
        *,
        prior: Any = None,
        adapt: str = "auto",
        costs: Any = None,
        recall: Any = None,
        precision: Any = None,
        **reading: Any,
    ) -> None:
        """Write an ONNX model that gives probabilities under `prior`, and with a goal also `predict`'s decisions."""
        from rs_lightning.prediction.onnx_export import export_onnx

        if self._inference.model.uses_groups:
            raise InputError(
                "A model of head=grouped needs a row's whole group, which ONNX cannot give. Use Predictor."
            )
        if are_estimates(prior):
            raise InputError("An ONNX model decides under one mix. Pass one group's estimate as the prior.")
        policy = self._without_rows(self._request(prior, adapt, None, costs, recall, precision, reading=reading))
        policy.decider.warn()
        export_onnx(self._inference, Path(path).expanduser(), policy)

    def _request(self, prior: Any, *options: Any, **named: Any) -> Request:
        model = self._inference.model
        return Request.of(model.classes, model.default_prior if prior is None else prior, *options, **named)

    def _decide(self, x: Any, request: Request) -> tuple[Policy, Tensor, Tensor, list[int]]:
        stream = Stream(self._inference, request)
        rows = stream.gathered(x)
        policy = policy_for(stream, [rows])
        return policy, *policy(rows.logits, rows.groups), stream.blanks

    def _without_rows(self, request: Request) -> Policy:
        if request.estimating:
            raise InputError("There are no rows to estimate a mix from. Pass prior=predictor.estimate(x).")
        return policy_for(Stream(self._inference, request), [])
