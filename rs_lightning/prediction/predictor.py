"""Predictions from a saved model."""

import warnings
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from rs_lightning.errors import InputError
from rs_lightning.prediction import estimating
from rs_lightning.prediction.deciding import Computed, Policy, read_goal
from rs_lightning.prediction.inference import Inference
from rs_lightning.prediction.labelled import label_names, read_labels, scores
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.shift.cuts import Cut
from rs_lightning.shift.decisions import Goal
from rs_lightning.shift.verdict import ShiftEstimate

_NO_ROWS = object()


class Predictor:
    """A finished run's model, with its preprocessing. Get one from `Predictor.load`.

    `x` is what the model was trained on: a DataFrame, texts, images or an array, or the path of a file or folder.

    `prior` is the class mix to decide under: "trained", "uniform", "estimate" to estimate it from `x`, the result of
    `estimate`, a dict of shares by class name, or counts or shares in the order of `classes`. An estimate that is not
    trusted keeps the training mix, unless `adapt` is "always".

    Attributes:
        classes: The class names, in the order of `predict_proba`'s columns.
    """

    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self.classes = list(inference.model.classes)

    @classmethod
    def load(
        cls, run_directory: str | PathLike[str], *, trust_code: bool = False, device: str | torch.device = "cpu"
    ) -> Self:
        """Load from a run's directory, or from its `model` folder alone.

        A backbone or head from outside rs_lightning is code that loading would run, so it needs `trust_code=True`.
        """
        return cls(Inference(SavedModel.load(Path(run_directory).expanduser(), trust_code=trust_code), device))

    def predict(
        self,
        x: Any,
        *,
        prior: Any = "trained",
        adapt: str = "auto",
        costs: Any = None,
        recall: Any = None,
        precision: Any = None,
        top: Any = None,
    ) -> np.ndarray:
        """Each input's class name: the most probable, unless `costs` or one of the three cuts says otherwise.

        Args:
            x: The inputs.
            prior: The class mix to decide under.
            adapt: "auto" or "always".
            costs: Decide for the least expected cost: `{(true, predicted): cost}`, a table or file with the columns
                `true`, `predicted` and `cost`, or a matrix with a row per true class. An unlisted error costs 1.
            recall: Such as `{"fraud": 0.8}`: predict that class above the cut that finds this share of it.
            precision: Such as `{"fraud": 0.5}`: above the cut at which this share of its predictions is right.
            top: Such as `{"fraud": 50}`: for the inputs that are likeliest to be of it.
        """
        policy, _, predicted = self._decide(x, prior, adapt, read_goal(self.classes, costs, recall, precision, top))
        policy.decider.warn()
        return np.array(self.classes, dtype=object)[predicted.numpy()]

    def predict_proba(self, x: Any, *, prior: Any = "trained", adapt: str = "auto") -> np.ndarray:
        """(N, K) probabilities."""
        return self._decide(x, prior, adapt, Goal(self.classes))[1].softmax(1).numpy()

    def cut(
        self,
        x: Any = None,
        *,
        prior: Any = "trained",
        adapt: str = "auto",
        recall: Any = None,
        precision: Any = None,
        top: Any = None,
    ) -> Cut:
        """The cut that `predict` makes, with the recall and precision to expect in `x` or else in the long run."""
        goal = read_goal(self.classes, None, recall, precision, top)
        return self._decide(_NO_ROWS if x is None else x, prior, adapt, goal)[0].decider.cut()

    def score(
        self,
        x: Any,
        labels: Any,
        prior: Any = "trained",
        *,
        adapt: str = "auto",
        costs: Any = None,
        recall: Any = None,
        precision: Any = None,
        top: Any = None,
    ) -> dict[str, Any]:
        """The scores of result.json for what `predict` gives. `labels` are None or NaN where unknown."""
        codes, goal = read_labels(labels, self.classes), read_goal(self.classes, costs, recall, precision, top)
        if isinstance(prior, ShiftEstimate) and prior.labelled:
            warnings.warn("This estimate was fitted to labels. Leave those out here, or they flatter it.", stacklevel=2)
        policy, logits, predicted = self._decide(x, prior, adapt, goal)
        policy.decider.warn()
        return scores(self._inference.model, logits, codes, predicted)

    def estimate(self, x: Any, labels: Any = None, *, confidence: float = 0.95) -> ShiftEstimate:
        """The class mix of new inputs, with intervals and a verdict. Print it.

        `labels` has one per input, None or NaN where unknown. A random few make the estimate hold under any drift.
        """
        sample = estimating.Sample()
        for _ in self._observe(x, sample, labels):
            pass
        return estimating.estimate(self._inference, sample, confidence)

    def export_onnx(
        self,
        path: str | PathLike[str],
        *,
        prior: Any = "trained",
        adapt: str = "auto",
        costs: Any = None,
        recall: Any = None,
        precision: Any = None,
    ) -> None:
        """Write an ONNX model that gives probabilities under `prior`, and with a goal also `predict`'s decisions."""
        from rs_lightning.prediction.onnx_export import export_onnx

        policy = self._decide(_NO_ROWS, prior, adapt, read_goal(self.classes, costs, recall, precision, None))[0]
        policy.decider.warn()
        export_onnx(self._inference, Path(path).expanduser(), policy)

    def _decide(self, x: Any, prior: Any, adapt: str, goal: Goal) -> tuple[Policy, Tensor, Tensor]:
        inference = self._inference
        if not (isinstance(prior, str) and prior == "estimate"):
            inference.rule(prior, adapt)  # refuses a bad prior before the work
            logits = [] if x is _NO_ROWS else [inference.logits(c.raw) for c in inference.model.encoder.read(x).chunks]
        elif x is _NO_ROWS:
            raise InputError("There are no rows to estimate a mix from. Pass prior=predictor.estimate(x).")
        else:
            logits = list(self._observe(x, sample := estimating.Sample()))
            prior = estimating.estimate(inference, sample) if any(map(len, logits)) else "trained"
            if adapt == "auto" and isinstance(prior, ShiftEstimate) and not prior.trusted:
                warnings.warn(prior.warning(), stacklevel=3)
        rows = Computed(torch.cat(logits) if logits else torch.empty(0, len(self.classes)))
        policy = Policy(inference, goal, [prior], adapt, [rows])
        return policy, *policy(rows)

    def _observe(self, x: Any, sample: estimating.Sample, labels: Any = None) -> Iterator[Tensor]:
        """Each chunk's logits, once the sample has them."""
        names = None if labels is None else label_names(labels, self.classes).tolist()
        rows = 0
        for chunk in self._inference.model.encoder.read(x).chunks:
            logits, features = self._inference.observe(chunk.raw)
            start, rows = rows, rows + len(logits)
            sample.add(logits, features, names[start:rows] if names is not None and rows <= len(names) else None)
            yield logits
        if names is not None and len(names) != rows:
            raise InputError(f"There are {rows:,} rows but {len(names):,} labels. Give one each, None where unknown.")
