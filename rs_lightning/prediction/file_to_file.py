"""A file's predictions into another file, in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from rs_lightning.errors import InputError
from rs_lightning.prediction.deciding import policy_for, shown_estimate
from rs_lightning.prediction.labelled import Answers, warn_of_strangers
from rs_lightning.prediction.output import write_predictions
from rs_lightning.prediction.spool import spooled
from rs_lightning.prediction.streaming import Computed, Stream
from rs_lightning.shift.cuts import Cut
from rs_lightning.shift.policy import Policy


@dataclass(frozen=True)
class Outcome:
    """What `Predictor.predict_file` found.

    Attributes:
        rows: How many rows it decided.
        estimate: With `prior="estimate"`, what `Predictor.estimate` gives. Otherwise None.
        cut: With `recall`, `precision` or `top`, the cut and what to expect from it. Otherwise None.
        scores: With `label`, the scores of result.json under "trained", and under "uniform" or as "decided". Labels
            that inform an estimate are scored in folds, so that no row is helped by its own.
        unlabelled: How many rows were not scored, since they have no label.
        unknown: How many were not, since their label is no class of the model.
    """

    rows: int
    estimate: Any
    cut: Cut | None
    scores: dict[str, dict[str, Any]]
    unlabelled: int
    unknown: int


def predict_file(stream: Stream, source: Path, output: Path | None, keep: Sequence[str]) -> Outcome:
    request, answers = stream.request, Answers(stream)
    with ExitStack() as stack:
        chunks: Iterable[Computed] = map(_tabular, stream.read(source, keep, show_progress=True))
        if request.estimating or request.goal.kind == "top":
            chunks = stack.enter_context(spooled(chunks, output and output.parent))
        policy = policy_for(stream, chunks)
        estimate = shown_estimate(stream) if request.estimating else None
        decided = _decided(chunks, policy, answers)
        if output:
            rows = write_predictions(output, decided, stream.inference.model.classes, blanks=lambda: stream.blanks)
        else:
            rows = sum(len(predicted) for *_, predicted in decided)
    warn_of_strangers(stream)
    policy.decider.warn()
    cut = policy.decider.cut() if request.goal.kind else None
    return Outcome(rows, estimate, cut, answers.scores(), answers.unlabelled, answers.unknown)


def _tabular(chunk: Computed) -> Computed:
    if chunk.logits.ndim != 2:
        raise InputError("This model's several predictions per input fit no table. Use Predictor.predict.")
    return chunk


def _decided(chunks: Iterable[Computed], policy: Policy, answers: Answers) -> Iterator[tuple[Any, Tensor, Tensor]]:
    for chunk in chunks:
        adapted, predicted = policy(chunk.logits, chunk.groups)
        answers.add(chunk, adapted, predicted)
        yield chunk.columns, adapted, predicted
