"""What rs-predict does and prints, once its flags are checked."""

import warnings
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rs_lightning.data.inputs import FileOptions
from rs_lightning.errors import InputError
from rs_lightning.prediction.deciding import Computed, Policy, read_goal
from rs_lightning.prediction.estimating import Sample, estimate
from rs_lightning.prediction.inference import Inference
from rs_lightning.prediction.labelled import EMPTY, FOLDS, NO_CLASS, cross_fitted, scores
from rs_lightning.prediction.output import write_predictions
from rs_lightning.prediction.priors import read_prior
from rs_lightning.prediction.saved_model import SavedModel
from rs_lightning.prediction.streaming import Stream, spooled
from rs_lightning.score_tables import print_scores
from rs_lightning.vocabulary import NAMED_PRIORS

_RANKING = ("average_precision", "roc_auc")


def predict(arguments: Namespace) -> None:
    model = SavedModel.load(arguments.run_dir, trust_code=arguments.trust_code)
    inference = Inference(model, arguments.device)
    options = FileOptions(**{field.name: getattr(arguments, field.name) for field in fields(FileOptions)})
    recall, precision, top = (each and each[0] for each in (arguments.recall, arguments.precision, arguments.top))
    goal = read_goal(model.classes, arguments.costs, recall, precision, top, options)
    priors: list[Any] = [arguments.prior]
    if arguments.prior not in NAMED_PRIORS:
        priors = [read_prior(Path(arguments.prior).expanduser(), model.classes, options)]
    estimating, target = arguments.prior == "estimate", arguments.output or arguments.onnx
    stream, answers = Stream(inference, arguments.label, arguments.by, sampling=estimating), _Answers()
    with ExitStack() as stack:
        chunks: Iterable[Computed] = stream.read(arguments.input, options) if arguments.input else ()
        if estimating or top:
            chunks = stack.enter_context(spooled(chunks, target and target.parent))
        if estimating:
            priors = _estimates(inference, stream, arguments)
        policy = Policy(inference, goal, priors, arguments.adapt, chunks)
        decided = answers.collecting(chunks, policy)
        if arguments.output:
            count = write_predictions(arguments.output, decided, model.classes)
        else:
            count = sum(len(predicted) for *_, predicted in decided)
    if goal.kind:
        print(policy.decider.cut())
        if estimating and any(found.reasons for found in priors):
            print("More than the mix has changed, so the recall and precision may differ from these.")
    if arguments.label:
        answers.print(inference, policy, stream, arguments)
    if arguments.output:
        print(f"Wrote {count:,} prediction{'s' * (count != 1)} to {arguments.output}")
    if arguments.onnx:
        from rs_lightning.prediction.onnx_export import export_onnx

        export_onnx(inference, arguments.onnx, policy)
        print(f"Wrote {arguments.onnx}, and checked it in onnxruntime")


def _estimates(inference: Inference, stream: Stream, arguments: Namespace) -> list[Any]:
    found = {value: estimate(inference, sample) for value, sample in (stream.samples or {"": Sample()}).items()}
    if arguments.by is None:
        print(found[""])
        if arguments.adapt == "always" and not found[""].trusted:
            print("Adapting all the same, as asked.")
    else:
        from rs_lightning.prediction.group_mixes import plot_mixes, print_mixes

        print_mixes(arguments.by, found, arguments.adapt)
        plot = arguments.output.with_suffix(".mix.png") if arguments.output else Path(f"{arguments.input.stem}.mix.png")
        plot_mixes(arguments.by, found, plot)
        print(f"Wrote {plot}")
    return list(found.values())


class _Answers:
    """The labelled rows, which wait in memory until all are decided."""

    def __init__(self) -> None:
        self._parts: list[tuple[Tensor, ...]] = []
        self._empty = self._strange = 0

    def collecting(self, chunks: Iterable[Computed], policy: Policy) -> Iterator[tuple[Any, Tensor, Tensor]]:
        for chunk in chunks:
            adapted, predicted = policy(chunk)
            if (labels := chunk.labels) is not None:
                groups = np.zeros_like(labels) if chunk.groups is None else chunk.groups
                parts = (chunk.logits, adapted, predicted, torch.tensor(labels), torch.tensor(groups))
                self._parts.append(tuple(part[torch.from_numpy(labels >= 0)] for part in parts))
                self._empty += int((labels == EMPTY).sum())
                self._strange += int((labels == NO_CLASS).sum())
            yield chunk.columns, adapted, predicted

    def print(self, inference: Inference, policy: Policy, stream: Stream, arguments: Namespace) -> None:
        if not any(len(part[0]) for part in self._parts):
            problem = f"Nothing to score: no cell of {arguments.label!r} is a class of this model. Check the column."
            if not arguments.output:
                raise InputError(problem)
            warnings.warn(problem, stacklevel=1)
            return
        logits, adapted, predicted, labels, groups = map(torch.cat, zip(*self._parts, strict=True))
        model, goal = inference.model, policy.decider.goal
        for group, sample in enumerate(stream.samples.values()):
            if sample.labels:
                adapted[groups == group] = cross_fitted(inference, sample, arguments.adapt)
        if stream.samples:
            predicted = goal.choose(adapted, predicted == goal.column if goal.kind else None)
        plain = arguments.prior in ("trained", "uniform") and not (goal.kind or goal.costs)
        named = ["trained", "uniform"] if plain and model.shift else ["trained"]
        found = {prior: scores(model, inference.rule(prior)(logits), labels.numpy()) for prior in named}
        if not plain:
            found["decided"] = scores(model, adapted, labels.numpy(), predicted)
        if stream.samples:  # each fold has its own offsets, so the rows' probabilities give no one ranking
            found["decided"] = {name: value for name, value in found["decided"].items() if name not in _RANKING}
            found["decided"] |= {"pr_auc": None, "macro_roc_auc": None}
        print_scores(model.classes, found, model.train_counts, title="labelled rows", rows="rows")
        if self._empty or self._strange:
            strange = f", and {self._strange:,} whose label is no class of this model" * bool(self._strange)
            print(f"Scored {len(labels):,} rows. Left out {self._empty:,} without a label{strange}.")
        if not plain:
            print("'decided' scores this command's predictions; 'trained' the likeliest class under the training mix.")
        if stream.samples:
            print(f"The labels inform the estimate, so each row is scored without its own, in {FOLDS} folds.")
