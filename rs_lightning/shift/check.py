"""Whether new rows can be a blend of the known classes, which every estimate without labels assumes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from rs_lightning.errors import InputError
from rs_lightning.shift.calibration import Calibration, rows_to_fit
from rs_lightning.shift.columns import BINS, EMPTY, Column, Features
from rs_lightning.shift.histograms import Histograms, tally
from rs_lightning.shift.relevance import relevance
from rs_lightning.shift.units import Units

_LEAST_ROWS = 10
_MOST_MARGINS = 64  # classes up to which each has a column of its own among the outputs
_MOST_COLUMNS, _MOST_COUNTS = 256, 250_000
_RELEVANCE_ROWS, _RELEVANCE_CLASSES = 4000, 32
# The share of the outputs that may be out of place. An ensemble's differ from its members' held-out ones, so where
# there are features to go by, only a gross change counts.
_OUTPUT_TOLERANCE, _GROSS_CHANGE = 0.1, 0.5
_FEATURE_TOLERANCE = 0.03  # the columns' shares that are out of place, summed with their relevance as weights
_IGNORED = 0.05  # the relevance that a model gives to a column of noise
_VANISHED = 0.02  # of a class's training share
_OVERLAP = 0.5  # of two histograms: what a ROC-AUC of 0.83 or so leaves
_MOST_NAMED = 5
_USUAL = (0.15, 0.85)  # as quantiles
_BLENDS = 10  # from an even start, and where few columns tell the classes apart, one is not enough


@dataclass(frozen=True)
class Tally:
    """Features that are counted already, so that a large file's need not be kept."""

    counts: np.ndarray


@dataclass(frozen=True)
class FeatureCheck:
    """The features' histograms, and each column's relevance to the outputs."""

    histograms: Histograms
    relevance: np.ndarray
    named: bool
    width: int  # of the features, of which very wide ones keep some columns only

    @classmethod
    def fit(cls, features: Features, rows: np.ndarray, scores: Tensor, labels: np.ndarray, units: Units) -> Self:
        """`rows` are those of `features` that `scores` and `labels` belong to."""
        classes, weights = scores.shape[1], _half_balanced(labels)
        common = np.argsort(-np.bincount(labels, minlength=classes), kind="stable")[:_RELEVANCE_CLASSES]
        few = rows_to_fit(torch.from_numpy(labels), classes, _RELEVANCE_ROWS).numpy()
        targets = scores[:, common.tolist()].cpu().numpy()[few]
        targets = targets - targets.mean(1, keepdims=True)
        room = max(1, min(_MOST_COLUMNS, _MOST_COUNTS // (classes * BINS)))
        names = features.names or [str(position) for position in range(features.width)]

        def fitted(positions: Any) -> tuple[list[Column], list[np.ndarray], np.ndarray]:
            values = [features.values(position)[rows] for position in positions]
            columns = [Column.fit(names[i], int(i), v, weights) for i, v in zip(positions, values, strict=True)]
            return columns, values, relevance(columns, [v[few] for v in values], targets, _half_balanced(labels[few]))

        positions = np.arange(features.width)
        if features.width > room:
            groups = np.array_split(positions, -(-features.width // _MOST_COLUMNS))
            positions = np.sort(np.argsort(-np.concatenate([fitted(group)[2] for group in groups]))[:room])
        columns, values, relevances = fitted(positions)
        bins = np.column_stack([column.bins(v) for column, v in zip(columns, values, strict=True)])
        histograms = Histograms.count(columns, bins, labels, classes, units)
        return cls(histograms, relevances, features.names is not None, features.width)

    def bins(self, table: Features) -> np.ndarray:
        """Each row's bin in each column. A named column that is absent counts as empty."""
        columns = self.histograms.columns
        if self.named and table.names is not None:
            index = {name: position for position, name in enumerate(table.names)}
            positions = [index.get(column.name) for column in columns]
            if all(position is None for position in positions):
                raise InputError(f"features has none of the columns that fit was given, such as {columns[0].name!r}.")
        elif table.width == self.width:
            positions = [column.position for column in columns]
        else:
            raise InputError(f"features has {table.width} columns, but fit was given {self.width}. Pass the same ones.")
        absent = np.full(table.rows, EMPTY, dtype=np.uint8)
        pairs = zip(columns, positions, strict=True)
        return np.column_stack([absent if i is None else column.bins(table.values(i)) for column, i in pairs])

    def tally(self, features: Any, rows: int) -> np.ndarray:
        return features.counts if isinstance(features, Tally) else tally(self.bins(read_features(features, rows)))

    def harm(self, found: np.ndarray, mix: np.ndarray) -> float:
        """Roughly, the share of the outputs that the columns' changes can have put out of place."""
        ignored = min(_IGNORED, self.relevance.max() / 3)  # among very many columns, none has much
        return float(self.histograms.misfit(found, mix) @ (self.relevance - ignored).clip(min=0))

    def usual_edges(self, place: int) -> list[float]:
        """A numeric column's edges, from the last below its usual values to the first above them."""
        edges, counts = self.histograms.columns[place].edges or [], self.histograms.counts[place].sum(0)[:EMPTY]
        first, last = np.searchsorted(counts.cumsum(), counts.sum() * np.array(_USUAL))
        return edges[max(first - 1, 1) : min(last + 1, len(edges) - 1)]

    def unexplained(self, found: np.ndarray) -> dict[str, float]:
        """The share of each column that is out of place, under the mix that fits them all best."""
        mix = np.ones(self.histograms.counts.shape[1])
        for _ in range(_BLENDS):
            mix = self.histograms.blend(found, mix / mix.sum())
        names = [column.name for column in self.histograms.columns]
        return dict(zip(names, self.histograms.misfit(found, mix).tolist(), strict=True))

    def moved(self, found: np.ndarray) -> list[str]:
        """A sentence on each column that fits no mix at all. At a wrong mix, innocent columns would be named too."""
        mixes = self.histograms.own_blends(found)
        misfit, expected = self.histograms.misfit(found, mixes), self.histograms.expected(mixes)
        order = [i for i in np.argsort(-misfit * self.relevance, kind="stable") if misfit[i] > 0]
        sentences = []
        for i in order[:_MOST_NAMED]:
            column = self.histograms.columns[i]
            name = f"Column {column.name!r}" if self.named else f"Feature {column.name}"
            sentences.append(f"{name} {column.change(found[i] / found[i].sum(), expected[i])}.")
        if rest := [self.histograms.columns[i].name for i in order[_MOST_NAMED:]]:
            listed = f": {', '.join(map(repr, rest[:10]))}{', ...' * (len(rest) > 10)}" if self.named else ""
            sentences.append(f"{len(rest)} more moved{listed}.")
        return sentences

    def state(self) -> dict[str, Any]:
        return self.histograms.state() | {
            "relevance": self.relevance.tolist(),
            "named": self.named,
            "width": self.width,
        }

    @classmethod
    def restored(cls, state: Mapping[str, Any], classes: int) -> Self:
        histograms = Histograms.restored(state, classes, int(state["width"]))
        relevances = np.array(state["relevance"], dtype=float).reshape(len(histograms.columns))
        return cls(histograms, relevances, bool(state["named"]), int(state["width"]))


@dataclass(frozen=True)
class Check:
    """Summaries of the validation rows: of the model's outputs, and of the features if there were any."""

    outputs: Histograms
    features: FeatureCheck | None = None
    soft: bool = False  # whether `outputs` holds summed probabilities, a bin for each class

    @classmethod
    def fit(
        cls, scores: Tensor, labels: np.ndarray, features: Features | None, rows: np.ndarray, units: Units
    ) -> Self | None:
        if len(labels) < _LEAST_ROWS or scores.shape[1] < 2:
            return None
        margins, weights = _margins(scores), _half_balanced(labels)
        columns = [Column.fit("margin", position, values, weights) for position, values in enumerate(margins.T)]
        outputs = Histograms.count(columns, _bins(columns, margins), labels, scores.shape[1], units)
        if features is None or not features.width:
            return cls(outputs)
        return cls(outputs, FeatureCheck.fit(features, rows, scores, labels, units))

    def output_tally(self, scores: Tensor, calibration: Calibration) -> np.ndarray:
        if self.soft:
            logits = calibration.log_likelihood(scores) + calibration.counts.log().to(scores)
            return logits.softmax(1).sum(0, keepdim=True).cpu().numpy()
        return tally(_bins(self.outputs.columns, _margins(scores)))

    def reasons(self, outputs: np.ndarray, features: np.ndarray | None, mix: np.ndarray, *, lags: bool) -> list[str]:
        """Why rows with these tallies are no blend of the classes, if they are not.

        The features must fit the estimate `mix`, since a new class may pass for some other mix of rare ones. Only if
        it `lags` behind the rows, as a tracker's does, will the outputs' best blend do in its place.
        """
        blend = self.outputs.blend(outputs, mix)
        # The blend shuns a class with too few rows for a histogram, which the estimate may have found.
        misplaced = min(self.outputs.misfit(outputs, shares).max() for shares in (blend, mix))
        found = []
        if misplaced > (_OUTPUT_TOLERANCE if features is None else _GROSS_CHANGE):
            found.append(f"The model's outputs fit no mix of the classes: {misplaced:.0%} of them are out of place.")
        if features is None or self.features is None:
            return found
        harm = min(self.features.harm(features, shares) for shares in ([mix, blend] if lags else [mix]))
        if not found and harm <= _FEATURE_TOLERANCE:
            return []
        return self.features.moved(features) + found or ["The columns and the outputs point to different mixes."]

    def vanished(self, outputs: np.ndarray, mix: np.ndarray, trained: np.ndarray) -> list[int]:
        """The classes that these outputs leave no room for, though they are mostly like the others' outputs.

        The histograms are asked too, since a tracker's `mix` is slow to reach the boundary.
        """
        if self.soft or len(mix) > _MOST_MARGINS:  # without a margin of its own, any class looks like the others
            return []
        found = []
        for k in np.flatnonzero(mix < trained / 2).tolist():
            alone = np.eye(len(mix))[k]
            own, rest = self.outputs.expected(alone), self.outputs.expected(mix * (1 - alone) / (1 - mix[k]))
            # Whether the rows' mean bin lies on the far side of the other classes' from this class's.
            beyond = ((outputs / outputs[0].sum() - rest) @ np.arange(BINS)) @ ((own - rest) @ np.arange(BINS)) < 0
            if (beyond or mix[k] < _VANISHED * trained[k]) and np.minimum(own, rest).sum(1).min() > _OVERLAP:
                found.append(k)
        return found

    def state(self) -> dict[str, Any]:
        if self.soft:
            return {"confusion": self.outputs.counts[0].tolist()}
        return {"outputs": self.outputs.state(), "features": self.features and self.features.state()}

    @classmethod
    def restored(cls, state: Mapping[str, Any], classes: int) -> Self:
        if "confusion" in state:
            confusion = np.array(state["confusion"], float).reshape(1, classes, classes)
            return cls(Histograms([], confusion, np.ones((1, classes))), soft=True)
        features = None if state["features"] is None else FeatureCheck.restored(state["features"], classes)
        return cls(Histograms.restored(state["outputs"], classes, _margins(torch.zeros(1, classes)).shape[1]), features)


def read_features(features: Any, rows: int) -> Features:
    table = Features(features)
    if table.rows != rows:
        raise InputError(f"There are {rows} rows of outputs but {table.rows} of features. Pass the same rows.")
    return table


def _margins(scores: Tensor) -> np.ndarray:
    """The outputs as a few columns: the best class's lead over the next, and each class's over the best other."""
    if scores.shape[1] == 2:
        return scores.diff(dim=1).cpu().numpy()
    first, second = scores.topk(2).values.split(1, dim=1)
    margins = [first - second]
    if scores.shape[1] <= _MOST_MARGINS:
        margins.append(scores - torch.where(scores == first, second, first))
    return torch.hstack(margins).cpu().numpy()


def _bins(columns: list[Column], values: np.ndarray) -> np.ndarray:
    return np.column_stack([column.bins(values[:, column.position]) for column in columns])


def _half_balanced(labels: np.ndarray) -> np.ndarray:
    """Row weights midway between the rows' mix and an even one, so that a rare class gets bins of its own."""
    counts = np.bincount(labels)
    return 1 / len(labels) + 1 / (counts[labels] * np.count_nonzero(counts))
