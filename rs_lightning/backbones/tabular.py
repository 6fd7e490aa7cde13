"""A network for tables, after Gorishniy et al. (2022), TabM and RealMLP."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from rs_lightning.backbones.bins import bin_edges
from rs_lightning.backbones.starting import TrainingRows
from rs_lightning.errors import InputError
from rs_lightning.numerics.random_stream import drawn_like

_BINS, _EMBEDDING, _EMBEDDING_SCALE = 16, 4, 1.5
_SOFT_LIMIT = 3.0  # standard deviations
_GATE_SPEED = 8.0  # the gates learn this much faster than the weights
_GATE_COST, _WEIGHT_COST = 1.6e-3, 6e-5  # at _TYPICAL_ROWS, and more with fewer
_TYPICAL_ROWS, _MOST_STRENGTH = 4000, 10.0
_MEMBERS, _MOST_CLASSES_FOR_MEMBERS = 5, 200
_QUANTILE_SAMPLE = 5000
_MOST_EFFECTS = 16  # for each category. Fewer classes need only one each.
_EFFECT_COST = 0.5  # on the summed loss, as in a logistic regression with C = 1
_ALL = slice(None)


def member_count(members: int | None, num_classes: int) -> int:
    if members is None:
        return _MEMBERS if num_classes <= _MOST_CLASSES_FOR_MEMBERS else 1
    if type(members) is not int or not 1 <= members <= 100:
        raise InputError(f"backbone.members must be a whole number from 1 to 100, or null, got {members!r}.")
    return members


class _LastLayers(nn.Linear):
    """The members' last layers side by side, as the one layer that `backbone=retrained` replaces."""

    def __init__(self, members: int, width: int, num_classes: int) -> None:
        super().__init__(members * width, num_classes)
        self.members = members

    def forward(self, features: Tensor) -> Tensor:
        # The mean of probabilities would move the rare classes' scores away from the members' held-out ones.
        return self.each(features.t().unflatten(0, (self.members, -1)), _ALL).mean(0).t()

    def each(self, features: Tensor, members: slice) -> Tensor:
        """From (members, width, N) to (members, K, N)."""
        weights = self.weight.unflatten(1, (self.members, -1)).transpose(0, 1)
        return weights[members] @ features + self.bias[:, None]


class Tabular(nn.Module):
    """Several small networks that run as one batched model, and whose logits are averaged.

    Each of the first `numbers` inputs (by default, all) is also embedded piecewise-linearly over some bins, so that
    thresholds are easy to find. Each input has a gate, which a penalty closes unless the input is useful.

    Among many categories, few could pay for a gate. So with `rare`, all inputs after the numbers also add to the logits
    as in a ridge regression, and the last `rare` of them do nothing else.

    >>> rows = torch.randn(100, 8)
    >>> network = Tabular([8], 3)
    >>> network.fit_inputs(rows, len(rows))
    >>> network(rows).shape
    torch.Size([100, 3])
    """

    edges: Tensor
    centres: Tensor
    strength: Tensor
    effect_cost: Tensor

    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        *,
        numbers: int | None = None,
        rare: int | None = None,
        hidden: Sequence[int] = (128, 128),
        dropout: float = 0.25,
        members: int | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(hidden, Sequence) or not all(isinstance(width, int) and width > 0 for width in hidden):
            raise InputError(f"backbone.hidden must be a list of layer widths such as [128,128], got {hidden!r}.")
        if not (isinstance(dropout, int | float) and 0 <= dropout < 1):
            raise InputError(f"backbone.dropout must be from 0 to below 1, got {dropout!r}.")
        self.rare, inputs = rare, math.prod(input_shape) - (rare or 0)
        self.numbers = inputs if numbers is None else numbers
        self.members = member_count(members, num_classes)
        self.register_buffer("edges", torch.linspace(-_SOFT_LIMIT, _SOFT_LIMIT, _BINS + 1).repeat(self.numbers, 1))
        self.register_buffer("centres", torch.full((self.numbers, _BINS, 1), 0.5))
        self.register_buffer("strength", torch.ones(()))
        self.embedding = nn.Parameter(torch.randn(self.numbers, self.members, _EMBEDDING, _BINS))
        self.gates = nn.Parameter(torch.full((self.members, inputs, 1), 1 / _GATE_SPEED))
        widths = [self.numbers * _EMBEDDING + inputs, *hidden]
        self.weights = nn.ParameterList(
            torch.empty(self.members, after, before).uniform_(-1, 1) / math.sqrt(before or 1)
            for before, after in pairwise(widths)
        )
        self.biases = nn.ParameterList(torch.zeros(self.members, width, 1) for width in hidden)
        self.kept = 1 - dropout
        effects = min(num_classes, _MOST_EFFECTS) if rare is not None else 0
        self.last = _LastLayers(self.members, widths[-1] + effects, num_classes)
        if rare is not None:
            self.effects = nn.Parameter(torch.zeros(self.members, effects, inputs + rare - self.numbers))
            self.register_buffer("effect_cost", torch.tensor(_EFFECT_COST / _TYPICAL_ROWS))
            with torch.no_grad():
                self._effect_weights().copy_(nn.init.orthogonal_(torch.empty(num_classes, effects)))

    def start_from_rows(self, rows: TrainingRows | None) -> None:
        if rows is not None:
            sample = torch.randperm(len(rows.labels))[:_QUANTILE_SAMPLE]
            numbers = torch.cat([rows.inputs(part).flatten(1)[:, : self.numbers].clone() for part in sample.split(256)])
            self.fit_inputs(numbers, len(rows.labels), rows.labels[sample])

    def fit_inputs(self, sample: Tensor, rows: int, labels: Tensor | None = None) -> None:
        """Place the bins by a sample of the training inputs and its labels, and weaken the penalty as `rows` grows."""
        numbers = sample.flatten(1)[:, : self.numbers].t()
        for edges, values in zip(self.edges, numbers, strict=True):
            edges.copy_(bin_edges(values, labels, _BINS))
        sums = torch.stack([self._filled(part).sum(2, keepdim=True) for part in numbers.split(256, 1)])
        self.centres.copy_(sums.sum(0) / len(sample))
        self.strength.fill_(min((_TYPICAL_ROWS / rows) ** 1.2, _MOST_STRENGTH))
        if self.rare is not None:
            self.effect_cost.fill_(_EFFECT_COST / rows)

    def forward(self, inputs: Tensor, held_by: Tensor | None = None) -> Tensor:
        """With `held_by`, each row gets the logits of the one member that did not train on it."""
        if held_by is None:
            return self.last(self._features(inputs).flatten(0, 1).t())
        logits = self.last.weight.new_zeros(len(inputs), self.last.out_features)
        for member in range(self.members):
            rows = held_by == member
            logits[rows] = self.each(inputs[rows], slice(member, member + 1))[0].to(logits.dtype)
        return logits

    def each(self, inputs: Tensor, members: slice = _ALL) -> Tensor:
        """These members' logits, as (members, N, K)."""
        return self.last.each(self._features(inputs, members), members).mT

    def penalty(self) -> Tensor:
        squares = sum(weight.square().sum() for weight in (*self.weights, self.last.weight))
        cost = self.strength * (_GATE_COST * _GATE_SPEED * self.gates.abs().sum() + _WEIGHT_COST * squares)
        if self.rare is not None:
            # The squares of what is added to the logits, without a matrix of classes by categories.
            weights = self._effect_weights()
            cost = cost + self.effect_cost * (weights.mT @ weights * (self.effects @ self.effects.mT)).sum()
        return cost / self.members

    def _effect_weights(self) -> Tensor:
        """(members, K, effects): the part of the last layer that takes the categories' effects."""
        return self.last.weight.unflatten(1, (self.members, -1)).transpose(0, 1)[..., -self.effects.shape[1] :]

    def _features(self, inputs: Tensor, members: slice = _ALL) -> Tensor:
        """(members, width, N). With the rows last, every layer is one batched product without a transposition."""
        inputs = inputs.flatten(1)
        if self.rare is None:
            return self._hidden(inputs, members)
        effects = self.effects[members]
        added = (effects.flatten(0, 1) @ inputs[:, self.numbers :].t()).unflatten(0, effects.shape[:2])
        return torch.cat([self._hidden(inputs[:, : self.gates.shape[1]], members), added], 1)

    def _hidden(self, inputs: Tensor, members: slice) -> Tensor:
        values, gates = inputs.t().contiguous(), self.gates[members] * _GATE_SPEED
        hidden = values * (1 + (values / _SOFT_LIMIT).square()).rsqrt() * gates
        if self.numbers:
            in_use = (self.edges.diff() > 0).sum(1).clamp_min(1)[:, None, None]
            embedding = self.embedding[:, members].flatten(1, 2) * (_EMBEDDING_SCALE / in_use.float().sqrt())
            embedded = embedding @ (self._filled(values[: self.numbers]) - self.centres)
            embedded = embedded.unflatten(1, (len(gates), _EMBEDDING)).transpose(0, 1)
            hidden = torch.cat([(embedded * gates[:, : self.numbers, None]).flatten(1, 2), hidden], 1)
        for weight, bias in zip(self.weights, self.biases, strict=True):
            hidden = torch.baddbmm(bias[members], weight[members], hidden).relu_()
            if self.training and self.kept < 1:  # one mask for all members, since drawing it is the costly part
                hidden = hidden * drawn_like(hidden[0], Tensor.bernoulli_, self.kept).div_(self.kept)
        return hidden

    def _filled(self, numbers: Tensor) -> Tensor:
        """(numbers, bins, N): how much of each bin lies below the value. Tied quantiles leave empty bins at 0."""
        widths = self.edges.diff()[..., None]
        return ((numbers[:, None] - self.edges[:, :-1, None]) * torch.where(widths > 0, 1 / widths, 0.0)).clamp(0, 1)
