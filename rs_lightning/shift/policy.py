"""Estimate, then decide: the way from a prior and a goal to each row's class, for any model."""

import warnings
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rs_lightning.display.terminal import printable
from rs_lightning.errors import InputError
from rs_lightning.numerics.mix import as_shares
from rs_lightning.shift.decisions import Decider, DecisionWarning, Goal
from rs_lightning.shift.held_out import HeldOutScores
from rs_lightning.shift.verdict import ShiftEstimate, check_adapt
from rs_lightning.vocabulary import check_prior_name


def settled(prior: Any, adapt: str, estimate: Callable[[], Mapping[str, ShiftEstimate]]) -> list[Any]:
    """The prior of each group of rows: "trained", "uniform", shares, or an estimate as `adapt` applies it.

    `prior` may hold an estimate for each group. If it is "estimate", `estimate` gives those, or none without rows.
    """
    check_adapt(adapt)
    if isinstance(prior, str):
        check_prior_name(prior)
        if prior == "estimate":
            prior = estimate() or "trained"
            if adapt == "auto" and are_estimates(prior):
                _warn_of_distrust(prior)
    priors = prior.values() if are_estimates(prior) else [prior]
    return [each.under(adapt) if isinstance(each, ShiftEstimate) else each for each in priors]


def are_estimates(prior: Any) -> bool:
    """Whether this holds an estimate for each group, and not a share for each class."""
    return isinstance(prior, Mapping) and {type(each) for each in prior.values()} == {ShiftEstimate}


def _warn_of_distrust(estimates: Mapping[str, ShiftEstimate]) -> None:
    if doubted := [name for name, found in estimates.items() if not found.trusted]:
        where = f"In {len(doubted):,} of {len(estimates):,} groups, such as '{printable(doubted[0])}': "
        warnings.warn(where * (len(estimates) > 1) + estimates[doubted[0]].warning(), DecisionWarning, stacklevel=5)


def check_all_named(shares: Container[Any], classes: Iterable[Any], origin: str) -> None:
    """A class that is left out of a mix to decide under would never be predicted."""
    if missing := [name for name in classes if name not in shares]:
        raise InputError(f"{origin} has no share for {', '.join(map(repr, missing[:10]))}. Give 0 to rule a class out.")


def mix_of(prior: Any, trained: np.ndarray) -> Any:
    """The counts or shares that a settled prior stands for."""
    if isinstance(prior, ShiftEstimate):
        return prior.applied
    if isinstance(prior, str):
        return trained if prior == "trained" else np.sign(trained)
    return prior


class Policy:
    """Decides a model's outputs for a goal, a chunk of rows at a time.

    Args:
        goal: What is asked.
        priors: Each group's, as `settled` gives them.
        rule: For such a prior, the function from the model's outputs to logits under it.
        as_trained: The function to the logits that `held_out` was counted on.
        trained: The training mix. Only a cut needs it.
        held_out: The model's held-out scores, if it has any.
        chunks: The outputs and groups of all the rows to decide. Only `top` reads them here.
    """

    def __init__(
        self,
        goal: Goal,
        priors: Sequence[Any],
        rule: Callable[[Any], Callable[[Tensor], Tensor]],
        as_trained: Callable[[Tensor], Tensor],
        trained: np.ndarray,
        held_out: HeldOutScores | None,
        chunks: Iterable[tuple[Tensor, np.ndarray | None]],
    ) -> None:
        self.goal, self.priors, self._as_trained = goal, priors, as_trained
        self._rules = [rule(prior) for prior in priors]
        mix = trained
        if goal.kind and held_out:
            mixes = [as_shares(mix_of(prior, trained), goal.classes).numpy() for prior in priors]
            mix = np.average(mixes, 0, [prior.rows if isinstance(prior, ShiftEstimate) else 1 for prior in priors])
        self.decider = Decider(goal, held_out, mix, (self._adapted(*chunk) for chunk in chunks))

    def __call__(self, outputs: Tensor, groups: np.ndarray | None = None) -> tuple[Tensor, Tensor]:
        """The next rows' logits under the prior, and their classes. `groups` are places in `priors`."""
        adapted = self._adapted(outputs, groups)
        if self.goal.kind is None:
            return adapted, self.goal.choose(adapted)
        return adapted, self.decider(adapted, self._as_trained(outputs))

    def _adapted(self, outputs: Tensor, groups: np.ndarray | None) -> Tensor:
        if groups is None:
            return self._rules[0](outputs)
        adapted = torch.empty_like(outputs)
        for group in np.unique(groups):
            rows = torch.from_numpy(groups == group)
            adapted[rows] = self._rules[group](outputs[rows])
        return adapted
