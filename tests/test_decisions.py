"""Costs and cuts, on probabilities whose truth is known."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from scipy.special import softmax

from rs_lightning import LabelShift
from rs_lightning.errors import InputError
from rs_lightning.shift.decisions import Decider, Goal
from rs_lightning.shift.held_out import HeldOutScores

CLASSES = np.array(["ok", "odd", "fraud"])
TRAINED = np.array([0.8, 0.15, 0.05])
CENTRES = np.array([[0, 0], [1.5, 1], [2.5, 0]])  # "odd" is much more like fraud than "ok" is


def sample(count, mix, seed):
    """The true probabilities under the training mix, and the labels."""
    stream = np.random.default_rng(seed)
    labels = stream.choice(3, count, p=mix)
    points = CENTRES[labels] + stream.normal(size=(count, 2))
    return softmax(np.log(TRAINED) - ((points[:, None] - CENTRES) ** 2).sum(2) / 2, axis=1), CLASSES[labels]


def fitted(outputs, labels):
    shift = LabelShift.fit(outputs, labels, classes=CLASSES, prior=TRAINED)
    return LabelShift.from_state_dict(json.loads(json.dumps(shift.state_dict(), allow_nan=False)))


@pytest.fixture(scope="module")
def shift():
    return fitted(*sample(100_000, TRAINED, 0))


def rates(predicted, labels):
    hits = ((predicted == "fraud") & (labels == "fraud")).sum()
    return hits / (labels == "fraud").sum(), hits / (predicted == "fraud").sum()


@pytest.mark.parametrize("mix", [TRAINED, [0.1, 0.8, 0.1], [0.4, 0.0, 0.6]])
def test_a_wanted_recall_holds_under_any_mix_and_prior(shift, mix):
    outputs, labels = sample(20_000, mix, 1)
    flagged = []
    for prior in ("trained", "uniform", "estimate", [0, 0, 1], [1, 1, 0]):
        predicted = shift.predict(outputs, prior=prior, recall={"fraud": 0.8})
        flagged.append(predicted == "fraud")
        others = CLASSES[shift.adapt(outputs, prior=prior)[:, :2].argmax(1)]
        assert (predicted == others)[~flagged[-1]].all()
    assert rates(predicted, labels)[0] == pytest.approx(0.8, abs=0.03)
    assert (np.array(flagged) == (outputs[:, 2] >= shift.cut(outputs, recall={"fraud": 0.8}).probability)).all()


@pytest.mark.parametrize("mix", [TRAINED, [0.15, 0.75, 0.1], [0.85, 0.05, 0.1]])
def test_a_wanted_precision_follows_the_shares_of_all_classes(shift, mix):
    outputs, labels = sample(100_000, mix, 2)
    recall, precision = rates(shift.predict(outputs, prior=mix, precision={"fraud": 0.6}), labels)
    cut = shift.cut(outputs, prior=mix, precision={"fraud": 0.6})
    assert (precision, recall) == pytest.approx((0.6, cut.recall), abs=0.04)
    assert cut.warnings == []


def test_rows_that_contradict_the_mix_are_reported(shift):
    with pytest.warns(UserWarning, match="of rows pass, where this mix would give"):
        shift.predict(sample(2000, [0.3, 0.3, 0.4], 3)[0], prior="trained", precision={"fraud": 0.5})
    assert "give the prior" in str(
        shift.cut(sample(2000, [0.3, 0.3, 0.4], 3)[0], prior="trained", recall={"fraud": 0.8})
    )


@pytest.fixture(scope="module")
def small_files():
    """Each with the held-out scores of a small validation set of its own."""
    files = []
    for seed in range(150):
        (outputs, labels), (new, answers) = sample(1500, TRAINED, seed), sample(800, TRAINED, 1000 + seed)
        held_out = HeldOutScores.fit(torch.tensor(outputs).log(), torch.tensor(pd.Index(CLASSES).get_indexer(labels)))
        files.append((held_out, torch.tensor(new).log(), answers))
    return files


@pytest.mark.parametrize(("kind", "wanted"), [("recall", 0.8), ("precision", 0.5), ("top", 40)])
def test_intervals_cover_what_a_small_file_gives(small_files, kind, wanted):
    covered, errors = [], []
    for held_out, logits, answers in small_files:
        decider = Decider(Goal.of(list(CLASSES), **{kind: {"fraud": wanted}}), held_out, TRAINED, [logits])
        recall, precision = rates(CLASSES[decider(logits, logits)], answers)
        cut = decider.cut()
        intervals = ((recall, cut.recall_interval), (precision, cut.precision_interval))
        covered.append([low <= value <= high for value, (low, high) in intervals])
        errors.append([recall - cut.recall, precision - cut.precision])
    assert np.mean(covered, 0).min() >= 0.9
    assert abs(np.mean(errors, 0)).max() < 0.03


def test_without_rows_the_interval_is_that_of_an_order_statistic():
    scores = np.r_[np.linspace(0.3, 0.9, 49), np.linspace(0.01, 0.5, 100)]
    cut = LabelShift.fit(scores, [1] * 49 + [0] * 100).cut(scores[:0], recall={1: 0.8})
    assert (cut.probability, cut.recall) == pytest.approx((scores[49 - 40], 0.8), abs=1e-3)
    assert cut.recall_interval == pytest.approx(stats.beta(40, 10).interval(0.95), abs=0.01)


def test_tied_and_certain_probabilities_count_as_they_fall():
    votes = np.repeat([1.0, 0.5, 0.0, 0.5, 0.0], [50, 45, 5, 100, 800])
    shift = LabelShift.fit(votes, [1] * 100 + [0] * 900)
    with pytest.warns(UserWarning, match="tie at the cut, so the recall will be about 94%"):
        assert (shift.predict(votes, recall={1: 0.7}) == (votes >= 0.5)).all()
    assert (shift.predict(votes, precision={1: 0.9}) == (votes == 1)).all()


def test_top_takes_exactly_so_many_whatever_the_chunks():
    scores = torch.tensor([1.0, 3, 2, 2, 90, 2, 0, 2, 80])
    logits = torch.stack([0 * scores, scores], 1)
    for size in (1, 4, 9):
        decider = Decider(Goal.of([0, 1], top={1: 5}), None, np.ones(2) / 2, logits.split(size))
        assert torch.cat([decider(part, part) for part in logits.split(size)]).tolist() == [0, 1, 1, 1, 1, 0, 0, 0, 1]
        assert "4 rows tie at the cut. The first 2" in str(decider.cut())
    decider = Decider(Goal.of([0, 1], top={1: 1}), None, np.ones(2) / 2, [logits.flip(0)])
    assert decider(logits.flip(0), logits.flip(0)).argmax() == 4  # both probabilities round to 1


def test_a_budget_above_the_rows_takes_them_all(shift):
    with pytest.warns(UserWarning, match="only 7 rows"):
        assert set(shift.predict(sample(7, TRAINED, 0)[0], top={"fraud": 50})) == {"fraud"}


def test_every_form_of_costs_gives_the_least_expected_cost(shift):
    outputs = sample(500, TRAINED, 4)[0]
    matrix = np.array([[0, 1, 2], [1, 0, 1], [20, 5, -1]])
    pairs = {("ok", "fraud"): 2, ("fraud", "ok"): 20, ("fraud", "odd"): 5, ("fraud", "fraud"): -1}
    table = pd.DataFrame([(*pair, cost) for pair, cost in pairs.items()], columns=["true", "predicted", "cost"])
    named = pd.DataFrame(matrix, CLASSES, CLASSES).iloc[::-1, [1, 2, 0]]
    expected = shift.adapt(outputs, prior=[5, 4, 1]) @ matrix
    for costs in (matrix, matrix * 1e-12, pairs, table, table.to_dict("list"), named, named.to_dict("index")):
        assert (shift.predict(outputs, prior=[5, 4, 1], costs=costs) == CLASSES[expected.argmin(1)]).all()
    both = shift.predict(outputs, prior=[5, 4, 1], costs=pairs, top={"fraud": 9})
    assert (both != CLASSES[expected[:, :2].argmin(1)]).sum() == (both == "fraud").sum() == 9


def test_it_says_when_the_held_out_rows_cannot_support_a_target():
    outputs, labels = sample(160, TRAINED, 5)
    few = fitted(outputs, labels)
    with pytest.warns(UserWarning, match=f"Too few examples.* {(labels == 'fraud').sum()} held-out"):
        few.predict(outputs, recall={"fraud": 0.6})
    with pytest.warns(UserWarning, match="recall of 99% cannot be promised"):
        assert rates(few.predict(outputs, recall={"fraud": 0.99}), labels)[0] == 1
    with pytest.raises(InputError, match="no held-out rows of 'fraud'"):
        fitted(outputs[labels != "fraud"], labels[labels != "fraud"]).predict(outputs, recall={"fraud": 0.5})
    noise = np.random.default_rng(0).random(2000)
    with pytest.raises(InputError, match="precision of 90% for 1 cannot be met"):
        LabelShift.fit(noise, np.arange(2000) % 20 == 0, classes=[0, 1]).predict(noise, precision={1: 0.9})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recall": {"fruad": 0.8}}, "Did you mean 'fraud'"),
        ({"recall": {"fraud": 80}}, "0.8 for 80%"),
        ({"precision": {"fraud": float("nan")}}, "above 0"),
        ({"recall": 0.8}, "a class and a number"),
        ({"top": {"fraud": 0.1}}, "whole number"),
        ({"recall": {"fraud": 0.8, "odd": 0.5}}, "for one class"),
        ({"recall": {"fraud": 0.8}, "top": {"fraud": 5}}, "Give one of"),
        ({"costs": {"fraud": 5}}, "true, predicted"),
        ({"costs": {("fraud", "ok"): float("inf")}}, "finite"),
        ({"costs": np.ones((2, 2))}, "3 × 3"),
        ({"costs": {"true": ["ok"] * 2, "predicted": ["odd"] * 2, "cost": [1, 2]}}, "twice"),
    ],
)
def test_bad_goals(shift, options, message):
    with pytest.raises(InputError, match=message):
        shift.predict(TRAINED[None], **options)


def test_the_summary_is_bounded_in_rows_and_linear_in_classes():
    def size(rows, classes):
        labels = torch.arange(rows) % classes
        logits = torch.randn(rows, classes) + 2 * torch.eye(classes)[labels]
        return len(json.dumps(HeldOutScores.fit(logits, labels).state()))

    assert size(200_000, 2) < 30_000
    assert size(3000, 1000) < 12 * size(300, 100) < 300_000
