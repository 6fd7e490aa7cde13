"""From probabilities to classes: by least cost, or by a cut for a wanted recall, precision or number of rows."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from rs_lightning.errors import InputError, suggestion
from rs_lightning.numerics.mix import add_per_class
from rs_lightning.shift.cuts import FEW_EXAMPLES, Cut, Prospects
from rs_lightning.shift.decisions_costs import Costs
from rs_lightning.shift.held_out import HeldOutScores, log_odds

_LEAST_ROWS_TO_JUDGE = 100


class DecisionWarning(UserWarning):
    """A doubt that printing the estimate or the cut would show."""


@dataclass(frozen=True)
class Goal:
    """What a user asks of a decision. `kind` is "recall", "precision" or "top", of the class in `column`, or None."""

    classes: Sequence[Any]
    costs: Costs | None = None
    kind: str | None = None
    column: int = 0
    wanted: float = 0

    @classmethod
    def of(
        cls,
        classes: Sequence[Any],
        costs: Any = None,
        recall: Any = None,
        precision: Any = None,
        top: Any = None,
        spelling: Callable[[Any], Any] = lambda name: name,
    ) -> Self:
        """Check the arguments of `predict`. `spelling` turns a user's name for a class into the model's."""
        asked = {"recall": recall, "precision": precision, "top": top}
        asked = {kind: value for kind, value in asked.items() if value is not None}
        if costs is None and not asked:
            return cls(classes)
        columns = {name: column for column, name in enumerate(classes)}

        def column_of(name: Any, origin: str) -> int:
            if (column := columns.get(name if name in columns else spelling(name))) is None:
                hint = suggestion(str(name), map(str, classes)) or f" The classes are like {list(classes[:5])}."
                raise InputError(f"{origin} names {name!r}, which is not a class of this model.{hint}")
            return column

        table = None if costs is None else Costs.of(costs, len(classes), column_of)
        if not asked:
            return cls(classes, table)
        kind, target = asked.popitem()
        if not isinstance(target, Mapping) or not target:
            example = {classes[-1]: 50 if kind == "top" else 0.8}
            raise InputError(f"{kind} takes a class and a number, such as {example}, not {target!r}.")
        if asked or len(target) > 1:
            raise InputError("Give one of recall, precision and top, for one class: two cuts would undo each other.")
        ((name, wanted),) = target.items()
        number = float(wanted) if isinstance(wanted, Real) and not isinstance(wanted, bool) else math.nan
        if kind == "top" and not (number >= 1 and number.is_integer()):
            raise InputError(f"top takes a whole number of rows, 1 or more, not {wanted!r}.")
        if kind != "top" and not 0 < number <= 1:
            raise InputError(f"{kind} must be above 0 and at most 1, such as 0.8 for 80%, not {wanted!r}.")
        return cls(classes, table, kind, column_of(name, kind), number)

    def choose(self, logits: Tensor, passes: Tensor | None = None) -> Tensor:
        """Each row's class. With a cut, that is `column` where a row `passes`, and elsewhere the best of the others."""
        merit = logits if self.costs is None else -self.costs.expected(logits.softmax(1))
        if passes is None:
            return merit.argmax(1)
        # The floor leaves another class to choose even where the prior rules all of them out.
        barred = torch.where(torch.arange(len(self.classes)) == self.column, -torch.inf, 0.0)
        return torch.where(passes, self.column, add_per_class(merit.clamp(min=-1e30), barred).argmax(1))


class Decider:
    """Decides rows for a goal, a chunk at a time and in order, and keeps count for its `cut`.

    Args:
        goal: What is asked.
        held_out: The model's held-out scores, if it has any.
        mix: The class mix of the rows to decide.
        logits: All those rows' logits under the prior in use. Only `top` reads them.
    """

    def __init__(
        self, goal: Goal, held_out: HeldOutScores | None, mix: np.ndarray, logits: Iterable[Tensor] = ()
    ) -> None:
        self.goal, self._name = goal, goal.classes[goal.column]
        self._rows = self._passed = self._tied = 0
        self._members = np.zeros(2)  # how many rows the model takes to be of the class, under each of two priors
        self._prospects = None
        if goal.kind and held_out and goal.column in held_out.curves:
            self._prospects = Prospects(held_out, goal.column, mix)
        if goal.kind == "top":
            self.least, self._ties_to_pass = _budget(logits, goal.column, int(goal.wanted))
        elif goal.kind:
            if self._prospects is None:
                lack = "keeps no held-out scores" if held_out is None else f"had no held-out rows of {self._name!r}"
                raise InputError(
                    f"This model {lack}, so it has no cut for a wanted {goal.kind}. Retrain it (or fit the LabelShift "
                    "again) with validation rows of that class, in a new directory. costs and top work without."
                )
            if goal.kind == "recall":
                index = self._prospects.for_recall(goal.wanted)
            else:
                index = self._prospects.for_precision(goal.wanted, self._name)
            self.least, self._point = float(self._prospects.cuts[index]), self._prospects.passing[index]

    def __call__(self, logits: Tensor, as_trained: Tensor) -> Tensor:
        """The next rows' classes, from their logits under the prior in use and under the training mix."""
        goal = self.goal
        if goal.kind is None:
            return goal.choose(logits)
        if logits.ndim != 2:
            raise InputError(f"{goal.kind} needs one prediction per input, and this model gives several. Use costs.")
        logits = logits.cpu()
        scores = torch.stack([log_odds(values.cpu().double(), goal.column) for values in (logits, as_trained)])
        if goal.kind == "top":
            tied = scores[0] == self.least
            passes = (scores[0] > self.least) | (tied & (self._tied + tied.cumsum(0) <= self._ties_to_pass))
            self._tied += int(tied.sum())
        else:
            passes = scores[1] >= self.least
        self._rows, self._passed = self._rows + len(passes), self._passed + int(passes.sum())
        self._members += scores.sigmoid().sum(1).numpy()
        return goal.choose(logits, passes)

    def cut(self) -> Cut:
        """The cut, with what to expect from it among the rows decided so far."""
        goal, prospects = self.goal, self._prospects
        if goal.kind is None or (goal.kind == "top" and not self._rows):
            raise InputError("A cut needs recall, precision, or top with some rows to choose from.")
        rows, passed = (self._rows, self._passed) if self._rows else (None, None)
        expected = {}
        if prospects:
            # The lesser guess at the class's size gives the wider interval.
            members = min(*self._members, self._rows * prospects.shares[0]) if rows else None
            expected = prospects.expectations(self._held_out_point(prospects), members, passed)
        doubts = self._doubts() + self._surprise()
        probability = float(torch.tensor(self.least, dtype=torch.float64).sigmoid())
        return Cut(self._name, probability, goal.kind != "top", rows, passed, doubts, **expected)

    def warn(self) -> None:
        """For a caller who does not see the cut. A wanted precision fails if the mix is wrong, so that counts too."""
        for doubt in self._doubts() + (self._surprise() if self.goal.kind == "precision" else []):
            warnings.warn(doubt, DecisionWarning, stacklevel=3)

    def _doubts(self) -> list[str]:
        """Where the decision itself falls short of the goal."""
        goal, prospects, name = self.goal, self._prospects, self._name
        if goal.kind == "top":
            if self._tied > self._ties_to_pass:
                return [f"{self._tied:,} rows tie at the cut. The first {self._ties_to_pass:,} of them were taken."]
            return [f"There are only {self._rows:,} rows, so all were taken."] * (0 < self._rows < goal.wanted)
        if prospects is None:
            return []
        rates, hits = prospects.rates(self._point), max(round(self._point[0]), 1)
        if goal.kind == "recall":
            examples, reached = prospects.examples, rates[0] + 0.5 / (prospects.sizes[0] + 1)
        else:
            examples, reached = hits, float(prospects.precision(rates))
        basis = f"{examples:,} held-out example{'s' * (examples != 1)} of {name!r}"
        if reached < goal.wanted:
            return [
                f"A {goal.kind} of {100 * goal.wanted:g}% cannot be promised: too few examples support it. This is the "
                f"nearest cut, from {basis}. Ask for less, or validate on more."
            ]
        if examples < FEW_EXAMPLES:
            return [f"Too few examples support this cut: it rests on {basis}. Validate on {FEW_EXAMPLES} or more."]
        if goal.kind == "recall" and rates[0] > goal.wanted + 0.05:
            return [f"Many rows tie at the cut, so the recall will be about {rates[0]:.0%}, which is more than asked."]
        return []

    def _held_out_point(self, prospects: Prospects) -> np.ndarray:
        return prospects.for_share(self._passed / self._rows) if self.goal.kind == "top" else self._point

    def _surprise(self) -> list[str]:
        """Where the expectations are missing or in doubt."""
        if self._prospects is None:
            return [f"What to expect is unknown without held-out scores of {self._name!r}. Retrain to get them."]
        point = self._held_out_point(self._prospects)
        if self.goal.kind == "top":
            few = point.sum() < FEW_EXAMPLES or self._prospects.examples < FEW_EXAMPLES
            return ["Too few examples support these expectations, so go by the intervals."] * bool(few)
        if self._rows < _LEAST_ROWS_TO_JUDGE:
            return []
        low, high = self._prospects.plausible_passes(point, self._rows)
        if low <= self._passed / self._rows <= high:
            return []
        return [
            f"{self._passed / self._rows:.1%} of rows pass, where this mix would give {low:.1%} to {high:.1%}. If the "
            "mix is another, the precision will differ: give the prior, or estimate it. If the inputs have changed, so "
            "may the recall."
        ]


def _budget(chunks: Iterable[Tensor], column: int, count: int) -> tuple[float, int]:
    """The least of the `count` highest scores, and how many of those equal it."""
    best = torch.empty(0, dtype=torch.float64)
    for logits in chunks:
        best = torch.cat([best, log_odds(logits.cpu().double(), column).flatten()])
        best = best.topk(min(count, len(best)), sorted=False).values
    least = float(best.min()) if len(best) else math.inf
    return least, int((best == least).sum())
