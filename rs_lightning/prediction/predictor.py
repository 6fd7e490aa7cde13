"""Predictions from a saved model."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from rs_lightning.prediction.inference import Inference
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.shift.verdict import ShiftEstimate


class Predictor:
    """A finished run's model, with its preprocessing. Get one from `Predictor.load`.

    `x` is what the model was trained on: a DataFrame, texts, images or an array, or the path of a file or folder.

    `prior` is the class mix to decide under: "trained", "uniform", "estimate" to estimate it from `x`, the result of
    `estimate`, a dict of shares by class name, or counts or shares in the order of `classes`.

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

    def predict(self, x: Any, *, prior: Any = "trained") -> np.ndarray:
        """The most probable class's name for each input."""
        return np.array(self.classes, dtype=object)[self._logits_under(x, prior).argmax(1).numpy()]

    def predict_proba(self, x: Any, *, prior: Any = "trained") -> np.ndarray:
        """(N, K) probabilities."""
        return self._logits_under(x, prior).softmax(1).numpy()

    def estimate(self, x: Any, *, confidence: float = 0.95) -> ShiftEstimate:
        """The class mix of unlabelled inputs, with intervals and a verdict on whether it has shifted. Print it."""
        return self._inference.estimate(self._logits(x), confidence)

    def export_onnx(self, path: str | PathLike[str], *, prior: Any = "trained") -> None:
        """Write an ONNX model that gives probabilities under `prior`, after checking it in onnxruntime."""
        from rs_lightning.prediction.onnx_export import export_onnx

        export_onnx(self._inference, Path(path).expanduser(), prior)

    def _logits(self, x: Any) -> Iterator[Tensor]:
        return (self._inference.logits(chunk.raw) for chunk in self._inference.model.encoder.read(x).chunks)

    def _logits_under(self, x: Any, prior: Any) -> Tensor:
        estimating = isinstance(prior, str) and prior == "estimate"
        decide = self._inference.rule("trained" if estimating else prior)
        chunks = list(self._logits(x)) or [torch.empty(0, len(self.classes))]
        if estimating and len(chunks[0]):
            decide = self._inference.rule(self._inference.estimate(chunks))
        return decide(torch.cat(chunks))
