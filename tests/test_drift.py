"""The check that only the mix has changed, and what a few labels add."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression

from rs_lightning import LabelShift, PriorTracker
from rs_lightning.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")
CLASSES = np.array(["ok", "fraud"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def claims(rng, rows, fraud=0.1):
    labels = (rng.random(rows) < fraud).astype(int)
    table = pd.DataFrame(rng.normal(size=(rows, 3)) + np.outer(labels, [1.5, 1, 0]), columns=["amount", "age", "desk"])
    table["amount"] += 5
    table["channel"] = np.where(rng.random(rows) < 0.3 + 0.4 * labels, "web", "post")
    return table, CLASSES[labels]


def model(table):
    """Bayes's rule for `claims`. It never reads `desk`, and takes a gap for the usual value."""
    channel = table.channel.map({"web": np.log(7 / 3), "post": np.log(3 / 7)}).astype(float).fillna(0)
    return expit(1.5 * (table.amount - 5.75) + table.age.fillna(0) - 0.5 + channel + np.log(1 / 9)).to_numpy()


@pytest.fixture(scope="module")
def shift():
    table, labels = claims(np.random.default_rng(1), 4000)
    return LabelShift.fit(model(table), labels, classes=CLASSES, prior=[9, 1], features=table)


def estimated(shift, table, **options):
    return shift.estimate(model(table), features=table, **options)


def some(rng, labels, count):
    return np.where(rng.permutation(len(labels)) < count, labels, None)


def through_json(state):
    return json.loads(json.dumps(state, allow_nan=False))


def test_a_new_mix_alone_is_trusted(rng, shift):
    for rows in [1, 10, 100, 1000, 10_000] * 4:
        estimate = estimated(shift, claims(rng, rows, rng.random())[0])
        assert (estimate.trusted, estimate.reasons, estimate.checked) == (True, [], "features")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda t: t.assign(amount=100 * t.amount), "'amount' lies above"),
        (lambda t: t.assign(amount=t.amount / 100), "'amount' lies below"),
        (lambda t: t.assign(amount=5 + (t.amount - 5) / 3), "'amount' has moved"),
        (lambda t: t.assign(age=np.nan), "'age' is empty in 100%"),
        (lambda t: t.assign(age=0.0), "'age' is empty, or"),
        (lambda t: t.assign(channel="app"), "'channel' holds a new"),
    ],
)
def test_the_column_that_moved_is_named_and_the_model_is_left_alone(rng, shift, change, reason):
    table = change(claims(rng, 1000, 0.3)[0])
    estimate = estimated(shift, table)
    assert (estimate.trusted, estimate.shifted, estimate.verdict) == (False, False, "not trusted")
    assert [reason in sentence for sentence in estimate.reasons if sentence.startswith("Column")] == [True]
    assert (estimate.low.tolist(), estimate.high.tolist()) == ([0, 0], [1, 1])
    assert str(estimate).startswith("Not trusted")
    assert "--label" in str(estimate)
    assert not {"interval", "p", "estimated"} & set(str(estimate).replace("(", " ").split())
    with pytest.warns(UserWarning, match="not trusted"):
        np.testing.assert_allclose(shift.adapt(model(table), features=table)[:, 1], model(table), atol=1e-3)


def test_always_adapts_to_what_is_not_trusted(rng, shift):
    table = claims(rng, 2000, 0.6)[0].assign(channel="app")
    forced = shift.adapt(model(table), features=table, adapt="always")
    np.testing.assert_allclose(forced, shift.adapt(model(table)))
    assert forced[:, 1].mean() > model(table).mean() + 0.1


def test_a_class_never_seen_is_caught(rng, shift):
    table = claims(rng, 2000)[0]
    table.loc[:300, ["amount", "age"]] += [3, -3]
    assert not estimated(shift, table).trusted


def test_columns_that_each_fit_another_mix_are_caught(rng, shift):
    table = claims(rng, 2000, 0.05)[0].assign(amount=claims(rng, 2000, 0.9)[0].amount)
    assert "different mixes" in estimated(shift, table).reasons[0]


@pytest.mark.slow
def test_harmless_changes_pass_with_a_million_rows(rng, shift):
    table = claims(rng, 1_000_000, 0.4)[0]
    estimate = estimated(shift, table.assign(desk=1000 * table.desk + 5000, amount=table.amount.round(1) + 0.01))
    assert estimate.trusted
    assert estimate.low[1] < 0.4 < estimate.high[1]


def test_no_shift_is_not_the_same_as_too_few_rows(rng, shift):
    verdicts = [estimated(shift, claims(rng, *how)[0]) for how in [(5000, 0.1), (8, 0.1), (5000, 0.4)]]
    assert [estimate.verdict for estimate in verdicts] == ["no shift", "cannot tell", "shift"]
    assert [str(estimate).splitlines()[-1][:8] for estimate in verdicts] == ["No shift", "Cannot t", "The shif"]


def test_features_are_matched_by_name_or_position_in_any_form(rng, shift):
    table = claims(rng, 500, 0.5)[0]
    typed = table.astype({"channel": "category", "age": "Float64", "amount": object})
    for features in (table.iloc[:, ::-1].assign(extra=1), typed, table.to_numpy(), table.to_numpy().tolist()):
        assert shift.estimate(model(table), features=features).trusted
    assert "'age' is empty" in shift.estimate(model(table), features=table.drop(columns="age")).reasons[0]


def test_very_wide_features_keep_those_that_matter(rng):
    x = rng.normal(size=(1500, 300))
    outputs = expit(3 * x[:, 290])
    shift = LabelShift.fit(outputs, rng.random(1500) < outputs, features=x)
    assert len(shift.state_dict()["check"]["features"]["columns"]) == 256
    x[:, 290] *= 100
    assert shift.estimate(outputs, features=x).reasons[0].startswith("Feature 290 ")


@pytest.mark.parametrize("version", [1, 2])
def test_the_outputs_alone_show_a_change_of_units(rng, shift, version):
    state = through_json(shift.state_dict())
    if version == 1:
        state = {key: value for key, value in state.items() if key not in ("check", "held_out")} | {"format": 1}
    loaded = LabelShift.from_state_dict(through_json(LabelShift.from_state_dict(state).state_dict()))
    table = claims(rng, 1000, 0.9)[0]
    assert loaded.estimate(model(table)).trusted
    assert "Only the outputs were checked" in str(loaded.estimate(model(table)))
    assert "outputs fit no mix" in loaded.estimate(model(table.assign(amount=3 * table.amount))).reasons[0]


def test_a_state_that_allows_no_check_says_so(rng):
    labels = np.arange(600) % 150
    logits = rng.normal(size=(600, 150)) + 5 * np.eye(150)[labels]
    old = LabelShift.from_state_dict(LabelShift.fit(logits, labels, logits=True).state_dict() | {"format": 1})
    assert "Unchecked" in str(old.estimate(logits))


def test_the_state_holds_summaries_and_no_rows(rng):
    def state(rows):
        table, labels = claims(rng, rows)
        table["name"] = [f"person {i}" for i in range(rows)]
        return json.dumps(LabelShift.fit(model(table), labels, classes=CLASSES, features=table).state_dict()["check"])

    small, large = state(500), state(10_000)
    assert len(large) < 1.2 * len(small)
    assert "person" not in large


@pytest.mark.parametrize("damage", [{"position": 4}, {"position": None}, {"edges": ["a"]}, {"edges": [0] * 20}])
def test_a_damaged_summary_is_refused(shift, damage):
    state = shift.state_dict()
    state["check"]["features"]["columns"][0] |= damage
    with pytest.raises(InputError, match="damaged"):
        LabelShift.from_state_dict(state)


def test_labels_give_intervals_that_hold_under_drift_and_beat_their_own(rng, shift):
    covered, narrowing = [], []
    for _ in range(60):
        fraud = rng.uniform(0.1, 0.9)
        table, labels = claims(rng, 400, fraud)
        labels = some(rng, labels, 50)
        estimate = estimated(shift, table.assign(age=table.age - 2), labels=labels)
        alone = binomtest(int(np.sum(labels == "fraud")), 50).proportion_ci(method="wilson")
        covered.append(estimate.low[1] <= fraud <= estimate.high[1])
        narrowing.append((estimate.high[1] - estimate.low[1]) / (alone.high - alone.low))
    assert (estimate.trusted, estimate.labelled) == (True, 50)
    assert "'age'" in str(estimate).splitlines()[1]
    assert np.mean(covered) >= 0.9
    assert max(narrowing) <= 1 + 1e-9
    assert np.mean(narrowing) < 0.95


def test_refitted_biases_approach_a_logistic_regression_on_the_labels(rng, shift):
    table, labels = claims(rng, 4000, 0.4)
    table = table.assign(amount=table.amount + 3)
    outputs = model(table)
    margin = np.log(outputs / (1 - outputs))[:, None]
    best = LogisticRegression().fit(margin, labels == "fraud").predict_proba(margin)
    assert np.abs(shift.adapt(outputs, features=table, labels=labels) - best).mean() < 0.01
    few = shift.predict(outputs, features=table, labels=some(rng, labels, 50))
    assert np.mean(few == labels) > np.mean(CLASSES[(outputs > 0.5) * 1] == labels) + 0.15


def test_labels_show_what_the_inputs_cannot(rng, shift):
    table, labels = claims(rng, 2000)
    swapped = some(rng, np.where(labels == "ok", "fraud", "ok"), 200)
    estimate = estimated(shift, table, labels=swapped)
    assert "contradict" in estimate.reasons[0]
    assert estimate.prior[1] == pytest.approx(0.9, abs=0.06)
    labels = some(rng, np.where(rng.random(2000) < 0.3, "test", labels), 200)
    estimate = estimated(shift, table, labels=labels)
    assert "['test']" in estimate.reasons[0]
    assert estimate.low[0] < 0.63 < estimate.high[0]


def test_labels_of_rows_that_an_alert_chose_are_not_used(rng, shift):
    table, labels = claims(rng, 2000)
    with pytest.warns(UserWarning, match="no random sample"):
        estimate = estimated(shift, table, labels=np.where(model(table) > 0.5, labels, None))
    assert str(estimate) == str(estimated(shift, table))


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA, ""])
def test_any_gap_is_no_label(rng, shift, gap):
    table, labels = claims(rng, 30)
    assert estimated(shift, table, labels=[gap] * 30).labelled == 0
    assert estimated(shift, table, labels=pd.Series([labels[0], *[gap] * 29])).labelled == 1


def test_the_tracker_stops_adapting_while_a_column_is_wrong(rng, shift):
    def feed(tracker, batches, scale=1):
        for _ in range(batches):
            table = claims(rng, 100, 0.5)[0]
            table["age"] *= scale
            adapted = tracker.update(model(table), features=table)
        return np.abs(adapted[:, 1] - model(table)).max()

    tracker = PriorTracker(shift)
    assert feed(tracker, 10) > 0.2
    with pytest.warns(UserWarning, match="'age'"):
        assert feed(tracker, 5, scale=5) < 1e-4
    tracker = PriorTracker.from_state_dict(through_json(tracker.state_dict()))
    assert not tracker.trusted
    assert feed(tracker, 20) > 0.2
    assert tracker.reasons == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": np.zeros((3, 4))}, "2 rows of outputs but 3"),
        ({"features": np.zeros((2, 3))}, "3 columns"),
        ({"features": np.zeros((2, 2, 2))}, "data frame"),
        ({"features": pd.DataFrame({"x": [1, 2]})}, "none of the columns"),
        ({"labels": ["ok"]}, "one label per row"),
        ({"labels": ["OK", None]}, "No label"),
        ({"labels": ["ok", None], "prior": "uniform"}, "labels inform"),
        ({"adapt": True}, '"auto" or "always"'),
    ],
)
def test_bad_input(shift, options, message):
    with pytest.raises(InputError, match=message):
        shift.adapt([0.1, 0.2], **options)
