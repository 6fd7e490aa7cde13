"""A saved model under one class mix as an ONNX graph, from `inputs` to `probabilities` and perhaps a decision."""

import json
import warnings
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rs_lightning.backbones.calling import backbone_logits
from rs_lightning.errors import InputError, require
from rs_lightning.prediction.inference import Inference
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.shift.held_out import log_odds
from rs_lightning.shift.policy import Policy
from rs_lightning.stored.files import replacing

_FORMAT = 1
_TOLERANCE = 2e-3


class _Graph(nn.Module):
    def __init__(self, inference: Inference, policy: Policy) -> None:
        super().__init__()
        self.backbone = deepcopy(inference.model.backbone)  # other threads may be predicting on its device
        self.encoder, self.decider = inference.model.encoder, policy.decider
        self.adapted, self.as_trained = (inference.rule(prior).folded() for prior in (policy.priors[0], "trained"))
        self.decides = bool(self.decider.goal.kind or self.decider.goal.costs)

    def logits(self, inputs: Tensor) -> Tensor:
        return backbone_logits(self.backbone, self.encoder.from_export(inputs))

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        logits, goal = self.logits(inputs), self.decider.goal
        adapted = self.adapted(logits)
        if not self.decides:
            return (adapted.softmax(1),)
        passes = log_odds(self.as_trained(logits), goal.column) >= self.decider.least if goal.kind else None
        return adapted.softmax(1), goal.choose(adapted, passes)


def export_onnx(inference: Inference, path: Path, policy: Policy) -> None:
    """The file appears only if onnxruntime agrees with PyTorch on inputs that the export did not see."""
    onnx, runtime, _ = (require(module, "onnx") for module in ("onnx", "onnxruntime", "onnxscript"))
    model = inference.model
    graph = _Graph(inference, policy).cpu().eval()
    try:
        with warnings.catch_warnings(action="ignore"):  # of its own workings. The check below is what counts.
            program: Any = torch.onnx.export(
                graph,
                (_examples(model, 3),),
                input_names=["inputs"],
                output_names=["probabilities", "prediction"] if graph.decides else ["probabilities"],
                dynamic_shapes=(model.encoder.export_axes,),
                dynamo=True,
                verbose=False,
            )
        proto = program.model_proto
        metadata = {"format": _FORMAT, "classes": model.classes, "preprocessing": model.encoder.state()}
        onnx.helper.set_model_props(proto, {key: json.dumps(value) for key, value in metadata.items()})
        for node in proto.graph.node:
            del node.metadata_props[:]  # stack traces, with this machine's paths
        content = proto.SerializeToString()
        session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
        for inputs in (_examples(model, 1), _examples(model, 5)):
            with torch.no_grad():
                adapted, predicted = policy(graph.logits(inputs))
            probabilities, *decided = session.run(None, {"inputs": inputs.numpy()})
            difference = np.abs(probabilities - adapted.softmax(1).numpy()).max()
            if not difference < _TOLERANCE:
                raise InputError(f"onnxruntime's probabilities are {difference:.2g} off, so no file was written.")
            if decided and not np.array_equal(decided[0], predicted):
                raise InputError("onnxruntime decides otherwise than PyTorch, so no file was written.")
    except InputError:
        raise
    except Exception as error:  # The exporter and the runtime have no error type in common.
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"This model cannot be exported to ONNX: {reason}. Use Predictor instead.") from error
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def _examples(model: SavedModel, count: int) -> Tensor:
    return model.encoder.export_examples(count, torch.Generator().manual_seed(count))
