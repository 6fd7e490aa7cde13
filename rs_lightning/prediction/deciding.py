"""From a saved model's logits to its decisions, for the command, `Predictor` and ONNX alike."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rs_lightning.data.inputs import FileOptions
from rs_lightning.prediction.inference import Inference
from rs_lightning.prediction.priors import given_shares, read_costs, spelled
from rs_lightning.shift.decisions import Decider, Goal
from rs_lightning.shift.verdict import ShiftEstimate


@dataclass
class Computed:
    """A chunk of rows after the backbone. `labels` are as `known_labels` gives them, and `groups` count from 0."""

    logits: Tensor
    columns: dict[str, list[str]] = field(default_factory=dict)
    labels: np.ndarray | None = None
    groups: np.ndarray | None = None


def read_goal(
    classes: Sequence[str], costs: Any, recall: Any, precision: Any, top: Any, options: FileOptions | None = None
) -> Goal:
    """`costs` may be a file, and classes may be spelled as in any table."""
    if isinstance(costs, str | PathLike):
        costs = read_costs(Path(costs).expanduser(), classes, options or FileOptions())
    return Goal.of(classes, costs, recall, precision, top, lambda name: spelled([name], classes)[0])


class Policy:
    """A goal under a prior, or under an estimate for each group of rows.

    Args:
        inference: The model.
        goal: What is asked.
        priors: One prior, or each group's estimate.
        adapt: Whether to follow an estimate that is not trusted.
        chunks: All the rows to decide. Only `top` reads them here.
    """

    def __init__(
        self, inference: Inference, goal: Goal, priors: Sequence[Any], adapt: str, chunks: Iterable[Computed] = ()
    ) -> None:
        self.rules = [inference.rule(prior, adapt) for prior in priors]
        self.as_trained = inference.rule("trained")
        shift, held_out, mix = inference.model.shift, None, np.empty(0)
        if goal.kind and shift:
            mixes = [_mix(prior, adapt, shift.trained, goal.classes) for prior in priors]
            held_out, mix = shift.held_out, np.average(mixes, 0, [getattr(prior, "rows", 1) for prior in priors])
        self.decider = Decider(goal, held_out, mix, map(self.adapted, chunks))

    def adapted(self, chunk: Computed) -> Tensor:
        if chunk.groups is None:
            return self.rules[0](chunk.logits)
        adapted = torch.empty_like(chunk.logits)
        for group in np.unique(chunk.groups):
            rows = torch.from_numpy(chunk.groups == group)
            adapted[rows] = self.rules[group](chunk.logits[rows])
        return adapted

    def __call__(self, chunk: Computed) -> tuple[Tensor, Tensor]:
        """The next chunk's logits under the prior, and its rows' classes."""
        adapted = self.adapted(chunk)
        if self.decider.goal.kind is None:
            return adapted, self.decider.goal.choose(adapted)
        return adapted, self.decider(adapted, self.as_trained(chunk.logits))


def _mix(prior: Any, adapt: str, trained: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    if isinstance(prior, ShiftEstimate):
        return prior.under(adapt).applied
    if isinstance(prior, str):
        return trained if prior == "trained" else np.sign(trained) / np.count_nonzero(trained)
    return given_shares(prior, classes).numpy()
