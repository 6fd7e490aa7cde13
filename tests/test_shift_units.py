"""Cuts, estimates and the check on rows that come in units, against simulation and against the rows without copies."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import expit, logit
from scipy.stats import norm

from rs_lightning import LabelShift, PriorTracker
from rs_lightning.errors import InputError
from rs_lightning.shift.held_out import HeldOutScores

pytestmark = pytest.mark.filterwarnings("error")
SHARE, GAP = 0.2, 1.5
RECALLS = (0.3, 0.5, 0.8)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def model(x):
    return expit(GAP * (x[:, 0] - GAP / 2) + logit(SHARE))


def customers(rng, count, share=SHARE, rows=20):
    """Features, labels and units. A customer's rows are nearly equal."""
    labels, units = (rng.random(count) < share).astype(int), np.repeat(np.arange(count), rows)
    x = rng.normal(size=(count, 2)) + np.outer(labels, [GAP, 0])
    return x[units] + 0.03 * (rows > 1) * rng.normal(size=(len(units), 2)), labels[units], units


def fitted(x, labels, units):
    shift = LabelShift.fit(model(x), labels, features=x, units=units)
    return LabelShift.from_state_dict(json.loads(json.dumps(shift.state_dict(), allow_nan=False)))


def holds(interval, value):
    return interval[0] <= value <= interval[1]


@pytest.fixture(scope="module")
def trials():
    """Each with a validation set of its own, and a new file from the same source."""
    rng = np.random.default_rng(0)
    return [(fitted(*customers(rng, 150)), *customers(rng, 100)[:2]) for _ in range(60)]


@pytest.mark.parametrize("wanted", RECALLS)
def test_a_cuts_intervals_cover_in_the_long_run_and_among_given_rows(trials, wanted):
    covered = []
    for shift, x, labels in trials:
        outputs = model(x)
        alone, among = (shift.cut(rows, prior="trained", recall={1: wanted}) for rows in (outputs[:0], outputs))
        true = norm.sf((logit(alone.probability) - logit(SHARE)) / GAP - GAP / 2)
        passes = outputs >= among.probability
        covered.append([
            holds(alone.recall_interval, true),
            holds(among.recall_interval, passes[labels == 1].mean()),
            holds(among.precision_interval, labels[passes].mean()),
            not any("of rows pass" in doubt for doubt in among.warnings),
        ])  # fmt: skip
    assert np.mean(covered, 0).min() >= 0.9


def test_an_unchanged_file_raises_no_alarm(trials):
    estimates = [shift.estimate(model(x), features=x) for shift, x, _ in trials]
    assert all(estimate.trusted for estimate in estimates)
    assert np.mean([estimate.shifted for estimate in estimates]) <= 0.05


def test_a_new_mix_is_found_and_covered_and_a_moved_column_is_caught(rng, trials):
    found = []
    for shift, _, _ in trials[:30]:
        x = customers(rng, 150, 0.7)[0]
        estimate = shift.estimate(model(x), features=x)
        found.append([estimate.shifted, estimate.low[1] <= 0.7 <= estimate.high[1]])
        assert not shift.estimate(model(10 * x), features=10 * x).trusted
    assert np.mean(found, 0).min() >= 0.9


def test_labels_find_no_shift_in_an_unchanged_file(trials):
    estimates = [shift.estimate(model(x), labels=labels) for shift, x, labels in trials[:20]]
    assert np.mean([estimate.shifted for estimate in estimates]) <= 0.2  # the training mix is itself a sample


def test_copies_tell_what_the_rows_tell_once(rng):
    (x, labels, units), new = customers(rng, 400, rows=1), customers(rng, 300, 0.3, rows=1)[0]
    once, copied = fitted(x, labels, None), fitted(*(np.repeat(part, 7, 0) for part in (x, labels, units)))
    outputs, copies = model(new), model(np.repeat(new, 7, 0))
    assert copied.rows_per_unit.tolist() == [7, 7]
    for name in ("prior", "low", "high", "p_value"):
        assert getattr(copied.estimate(copies), name) == pytest.approx(getattr(once.estimate(outputs), name), rel=0.01)
    for goal in ({"recall": {1: 0.8}}, {"precision": {1: 0.6}}):
        expected, found = once.cut(outputs, prior="trained", **goal), copied.cut(copies, prior="trained", **goal)
        for name in ("probability", "examples", "recall_interval", "precision_interval"):
            assert getattr(found, name) == pytest.approx(getattr(expected, name), abs=0.01)
    trackers = PriorTracker(once), PriorTracker(copied)
    for tracker, rows in zip(trackers, (outputs, copies), strict=True):
        for batch in np.split(rows, 10):
            tracker.update(batch)
    assert trackers[1].prior == pytest.approx(trackers[0].prior, abs=1e-3)
    assert trackers[1].rows == 2100


def test_copies_of_one_class_count_for_that_class(rng):
    x, labels, units = customers(rng, 60, rows=1)
    rows = np.repeat(units, np.where(labels, 10, 1))
    shift = fitted(x[rows], labels[rows], rows)
    assert shift.rows_per_unit.tolist() == [1, 10]
    assert f"rests on {labels.sum()} held-out" in str(shift.cut(np.empty(0), recall={1: 0.5}))


def test_the_tracker_holds_steady_on_an_unchanged_stream(rng):
    tracker = PriorTracker(fitted(*customers(rng, 1000)))
    for _ in range(60):
        x = customers(rng, 5)[0]
        tracker.update(model(x), features=x)
        assert tracker.trusted
        assert tracker.prior[1] == pytest.approx(SHARE, abs=0.1)


def test_large_units_of_independent_rows_cost_little(rng):
    x, labels, _ = customers(rng, 10_000, rows=1)
    days, new = fitted(x, labels, np.arange(10_000) // 500), customers(rng, 500, 0.4, rows=1)[0]
    assert days.rows_per_unit.max() < 2
    assert days.estimate(model(new), features=new).verdict == "shift"
    assert not days.estimate(model(3 * new), features=3 * new).trusted
    assert np.diff(days.cut(np.empty(0), recall={1: 0.8}).recall_interval) < 0.12


def test_rows_per_unit_is_the_design_effect_of_a_shared_level(rng):
    units, labels = np.repeat(np.arange(400), 40), np.arange(16_000) % 2
    x = (0.5 * rng.normal(size=400)[units] + 0.75**0.5 * rng.normal(size=16_000) + 0.2 * labels)[:, None]
    assert fitted(x, labels, units).rows_per_unit == pytest.approx([1 + 0.25 * 19] * 2, rel=0.15)


def test_a_column_that_repeats_counts_by_units_though_the_others_do_not(rng):
    def visits(count):
        units = np.repeat(np.arange(count), 50)
        x = np.column_stack([rng.normal(size=len(units)), rng.normal(size=count)[units]])
        return expit(x @ [1.5, 0.5] - 2), x, units

    outputs, x, units = visits(100)
    shift = LabelShift.fit(outputs, rng.random(5000) < outputs, features=x, units=units)
    assert all(shift.estimate(outputs, features=x).trusted for outputs, x, _ in map(visits, [6] * 20))


@pytest.mark.parametrize("units", [np.arange(500)[::-1], [f"no. {i}" for i in range(500)], [None, np.nan] * 250])
def test_rows_that_are_their_own_units_change_nothing(rng, units):
    x, labels, _ = customers(rng, 500, rows=1)
    assert fitted(x, labels, units).state_dict() == fitted(x, labels, None).state_dict()


def test_held_out_scores_skip_the_units_of_skipped_rows(rng):
    x, labels, units = customers(rng, 50)
    logits, kept = torch.tensor(np.column_stack([0 * labels, x[:, 0]])), units % 3 > 0
    skipping = HeldOutScores.fit(logits, torch.tensor(np.where(kept, labels, -100)), units=units - 7)
    assert skipping.state() == HeldOutScores.fit(logits[kept], torch.tensor(labels[kept]), units=units[kept]).state()


def test_one_unit_claims_nothing(rng):
    x, labels, _ = customers(rng, 200, rows=1)
    cut = fitted(x, labels, ["all"] * 200).cut(np.empty(0), recall={1: 0.5})
    assert (cut.examples, "Too few" in str(cut)) == (1, True)


@pytest.mark.parametrize("release", ["held_1", "held_2"])
def test_older_states_have_a_unit_for_each_row(release):
    state = json.loads((Path(__file__).parent / "fixtures" / release / "shift/shift.json").read_bytes())
    shift = LabelShift.from_state_dict(state)
    assert shift.rows_per_unit.tolist() == [1, 1, 1]
    assert shift.state_dict()["format"] == 3
    assert LabelShift.from_state_dict(shift.state_dict()).state_dict() == shift.state_dict()


@pytest.mark.parametrize("damage", [[1], [0, 1], [None, 1], "many"])
def test_damaged_rows_per_unit_are_refused(trials, damage):
    with pytest.raises(InputError, match="damaged"):
        LabelShift.from_state_dict(trials[0][0].state_dict() | {"rows_per_unit": damage})


@pytest.mark.parametrize(
    ("units", "message"), [([1], "one value per row"), (np.eye(2), "flat list"), ([{}, {}], "a name or a number")]
)
def test_bad_units(units, message):
    with pytest.raises(InputError, match=message):
        LabelShift.fit([0.1, 0.9], [0, 1], units=units)
