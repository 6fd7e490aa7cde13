import json
import math
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from rs_lightning import LabelShift, PriorTracker
from rs_lightning.errors import InputError
from rs_lightning.shift.calibration import rows_to_fit

pytestmark = pytest.mark.filterwarnings("error", "ignore::FutureWarning:sklearn.*")
TRAINED = np.array([0.6, 0.25, 0.1, 0.05])
REVERSED = TRAINED[::-1]
NAMES = np.array(["ant", "bee", "cat", "dog"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def sample(rng, rows, mix, strength=2.0):
    """Exact log-likelihoods of Gaussian classes, and the labels."""
    labels = rng.choice(len(mix), rows, p=mix)
    return strength * (rng.normal(size=(rows, len(mix))) + strength * np.eye(len(mix))[labels]), labels


def outputs(rng, rows, mix, temperature=1.0, bias=0.0):
    """What a model trained on TRAINED says about rows from `mix`, and the labels."""
    logs, labels = sample(rng, rows, mix)
    return softmax(temperature * (logs + np.log(TRAINED)) + bias, 1), labels


@pytest.fixture
def shift(rng):
    return LabelShift.fit(*outputs(rng, 3000, TRAINED), classes=NAMES, prior=TRAINED)


def through_json(state):
    return json.loads(json.dumps(state, allow_nan=False))


@pytest.mark.parametrize("validation_mix", [TRAINED, REVERSED])
@pytest.mark.parametrize("prior", [TRAINED, None])
def test_calibration_recovers_the_true_posterior(rng, validation_mix, prior):
    bias = np.array([0.5, -1, 0, 1])
    shift = LabelShift.fit(*outputs(rng, 20_000, validation_mix, 2.5, bias), prior=prior)
    assert shift.temperature == pytest.approx(2.5, rel=0.05)
    logs, _ = sample(rng, 500, TRAINED)
    adapted = shift.adapt(softmax(2.5 * (logs + np.log(TRAINED)) + bias, 1), prior="uniform")
    assert np.abs(adapted - softmax(logs, 1)).mean() < 0.006


def test_two_class_calibration_is_logistic_regression(rng):
    margin = rng.normal(size=20_000) * 3
    labels = rng.random(20_000) < 1 / (1 + np.exp(-0.5 * margin - 1))
    expected = LogisticRegression(C=1e6).fit(margin[:, None], labels).predict_proba(margin[:, None])
    for given, logits in ((margin, True), (1 / (1 + np.exp(-margin)), False)):
        shift = LabelShift.fit(given, labels, logits=logits)
        np.testing.assert_allclose(shift.adapt(given, prior="trained"), expected, atol=1e-3)


def test_adapting_nearly_matches_knowing_the_mix(rng, shift, device):
    logs, labels = sample(rng, 4000, REVERSED)
    new = torch.from_numpy(softmax(logs + np.log(TRAINED), 1)).to(device)
    estimate, adapted = shift.estimate(new), shift.adapt(new)
    assert estimate.shifted
    assert adapted.device == new.device
    np.testing.assert_allclose(estimate.prior, REVERSED, atol=0.04)
    best = np.mean((logs + np.log(REVERSED)).argmax(1) == labels)
    assert np.mean(shift.predict(new) == NAMES[labels]) > best - 0.01
    assert np.mean(new.argmax(1).cpu().numpy() == labels) < best - 0.1


def test_fitting_on_a_device_agrees_with_arrays(rng, device):
    probabilities, labels = outputs(rng, 300, TRAINED)
    shift = LabelShift.fit(torch.from_numpy(probabilities).to(device), torch.from_numpy(labels).to(device))
    np.testing.assert_allclose(shift.bias, LabelShift.fit(probabilities, labels).bias, atol=1e-5)


@pytest.mark.parametrize(("validation_rows", "rows"), [(100, 3000), (1500, 30)])
def test_coverage_and_false_alarms(rng, validation_rows, rows):
    covered, alarms = [], []
    for _ in range(25):
        shift = LabelShift.fit(*outputs(rng, validation_rows, TRAINED, 1.5))
        mix = rng.dirichlet(np.ones(4))
        estimate = shift.estimate(outputs(rng, rows, mix, 1.5)[0])
        covered.append((estimate.low <= mix) & (mix <= estimate.high))
        alarms.append(shift.estimate(outputs(rng, rows, TRAINED, 1.5)[0]).shifted)
    assert np.mean(covered) >= 0.9
    assert np.mean(alarms) <= 0.1


def test_intervals_narrow_with_either_sample_and_are_binomial_for_a_perfect_model(rng):
    def width(validation_rows, rows):
        shift = LabelShift.fit(*outputs(rng, validation_rows, TRAINED), prior=TRAINED)
        estimate = shift.estimate(outputs(rng, rows, REVERSED)[0])
        return np.mean(estimate.high - estimate.low)

    assert 2 * width(10_000, 10_000) < min(width(100, 10_000), width(10_000, 100))
    labels = np.arange(4000) % 2
    estimate = LabelShift.fit(np.eye(2)[labels], labels).estimate(np.eye(2)[[0] * 300 + [1] * 700])
    assert estimate.high[0] - estimate.low[0] == pytest.approx(2 * 1.96 * math.sqrt(0.3 * 0.7 / 1000), rel=0.05)


@pytest.mark.parametrize("rows", [1, 3, 1000])
def test_no_harm_without_a_shift(rng, rows):
    shift = LabelShift.fit(*outputs(rng, 60, TRAINED), prior=TRAINED)
    new, _ = outputs(rng, rows, TRAINED)
    assert shift.estimate(new).unchanged
    np.testing.assert_allclose(shift.adapt(new), new)


def test_a_model_that_knows_nothing_claims_nothing(rng):
    labels = rng.choice(4, 500, p=TRAINED)
    for tell in (lambda rows: np.tile(TRAINED, (rows, 1)), lambda rows: rng.dirichlet(20 * TRAINED, rows)):
        estimate = LabelShift.fit(tell(500), labels, prior=TRAINED).estimate(tell(5000))
        assert not estimate.shifted
        assert (estimate.high - estimate.low > 0.5).all()


def test_a_class_without_validation_rows_can_still_take_over(rng):
    probabilities, labels = outputs(rng, 2000, TRAINED)
    shift = LabelShift.fit(probabilities[labels < 3], labels[labels < 3], prior=TRAINED)
    np.testing.assert_allclose(shift.estimate(outputs(rng, 3000, REVERSED)[0]).prior, REVERSED, atol=0.1)


def test_an_unlearned_rare_class_does_not_soak_up_the_others(rng):
    def with_rare_class(rows):
        probabilities, labels = outputs(rng, rows, TRAINED)
        return np.column_stack([probabilities, np.full(rows, 1e-3)]), labels  # ten times its training share

    shift = LabelShift.fit(*with_rare_class(2000), prior=[*TRAINED, 1e-4])
    assert shift.estimate(with_rare_class(3000)[0]).prior[4] < 0.01


@pytest.mark.parametrize("prior", [[*TRAINED, 0], None])
def test_a_class_absent_from_training_is_never_predicted(rng, prior):
    def logits(rows, mix):
        probabilities, labels = outputs(rng, rows, mix)
        return np.column_stack([np.log(probabilities), np.full(rows, -np.inf)]), labels

    validation, labels = logits(1000, TRAINED)
    labels[0] = 4
    shift, new = LabelShift.fit(validation, labels, prior=prior, logits=True), logits(1000, REVERSED)[0]
    np.testing.assert_allclose(shift.estimate(new).prior, [*REVERSED, 0], atol=0.08)
    for adapted in (shift.adapt(new), shift.adapt(new, prior="uniform"), PriorTracker(shift).update(new)):
        assert not adapted[:, 4].any()
        np.testing.assert_allclose(adapted.sum(1), 1)


@pytest.mark.parametrize("rows", [0, 1, 40])
def test_tiny_or_separable_validation_data_keeps_the_model(rng, rows):
    probabilities, _ = outputs(rng, rows, TRAINED)
    shift = LabelShift.fit(probabilities, probabilities.argmax(1), prior=TRAINED)
    assert 0.3 < shift.temperature < 1.1
    np.testing.assert_allclose(shift.estimate(outputs(rng, 2000, REVERSED)[0]).prior, REVERSED, atol=0.15)


def test_one_class():
    shift = LabelShift.fit(np.ones((3, 1)), ["a"] * 3)
    assert shift.estimate(np.ones((2, 1))).prior.tolist() == [1]
    assert shift.predict(np.ones((2, 1))).tolist() == ["a", "a"]


def test_a_forest_with_text_labels_and_exact_zeros(rng):
    (x, y), (x_val, y_val), (x_new, y_new) = (sample(rng, 1500, mix) for mix in (TRAINED, TRAINED, REVERSED))
    model = RandomForestClassifier(15, random_state=0).fit(x, NAMES[y])
    validation, new = model.predict_proba(x_val), model.predict_proba(x_new)
    assert (validation[np.arange(1500), y_val] == 0).any()
    shift = LabelShift.fit(pd.DataFrame(validation), pd.Series(NAMES[y_val], dtype="category"))
    assert shift.classes == list(model.classes_)
    np.testing.assert_allclose(shift.estimate(new).prior, REVERSED, atol=0.08)
    assert np.mean(shift.predict(new) == NAMES[y_new]) > model.score(x_new, NAMES[y_new]) + 0.1


def test_labels_and_priors_are_matched_by_name(rng):
    probabilities, labels = outputs(rng, 300, TRAINED)
    expected = LabelShift.fit(probabilities, labels, prior=TRAINED).bias
    for names in (NAMES[::-1], np.array([3, 1, 0, 2]), np.array([1.0, 2, 3, 4])):
        prior = pd.Series(TRAINED, names).sort_values()
        shift = LabelShift.fit(probabilities, names[labels], classes=names, prior=prior)
        np.testing.assert_allclose(shift.bias, expected)
    with pytest.warns(UserWarning, match="eel"):
        LabelShift.fit(probabilities, ["eel", *NAMES[labels[1:]]], classes=NAMES)


def test_a_huge_validation_set_is_thinned_but_for_its_rare_classes(rng):
    mix = np.geomspace(1, 0.001, 150)
    labels = torch.from_numpy(rng.choice(150, 200_000, p=mix / mix.sum()))
    rows = rows_to_fit(labels, 150)
    assert 9_000_000 < 150 * len(rows.unique()) == 150 * len(rows) <= 10_000_000
    assert labels[rows].bincount()[-20:].tolist() == labels.bincount()[-20:].tolist()


def test_many_classes_keep_the_state_small(rng):
    mix = np.geomspace(1, 0.01, 150)
    mix /= mix.sum()
    logs, labels = sample(rng, 1500, mix, 3)
    shift = LabelShift.fit(2 * (logs + np.log(mix)), labels, prior=mix, logits=True)
    state = shift.state_dict()
    assert shift.temperature == pytest.approx(2, rel=0.1)
    assert len(json.dumps(state | {"held_out": None})) < 150 * 150
    estimate = LabelShift.from_state_dict(state).estimate(2 * (sample(rng, 2000, mix[::-1], 3)[0] + np.log(mix)))
    assert np.mean((estimate.low <= mix[::-1]) & (mix[::-1] <= estimate.high)) > 0.9
    assert "90 classes that moved less" in str(estimate)


def test_the_table(rng):
    shift = LabelShift.fit(*outputs(rng, 500, TRAINED), classes=["ant", "b\x1b[2J\n", "猫", "dog"], prior=TRAINED)
    estimate = shift.estimate(outputs(rng, 1000, REVERSED)[0], confidence=0.9)
    header, *rows, _, verdict = str(estimate).splitlines()
    assert header.split() == ["class", "training", "estimated", "90%", "interval"]
    numbers = [f"{value[3]:.2%}" for value in (TRAINED, estimate.prior, estimate.low, estimate.high)]
    assert rows[3].split() == ["dog", *numbers[:3], "to", numbers[3]]
    assert rows[1].startswith(r"b\x1b[2J\n")
    assert verdict == "The shift exceeds noise (p < 0.001, 1,000 rows)."
    assert "does not exceed noise" in str(shift.estimate([TRAINED]))


def test_state_survives_json(rng, shift):
    new, _ = outputs(rng, 200, REVERSED)
    loaded = LabelShift.from_state_dict(through_json(shift.state_dict()))
    assert str(loaded.estimate(new)) == str(shift.estimate(new))
    np.testing.assert_array_equal(loaded.adapt(new), shift.adapt(new))


@pytest.mark.parametrize(
    ("change", "message"), [({"format": 4}, "Upgrade"), ({"bias": [0]}, "damaged"), ({"slope": None}, "damaged")]
)
def test_bad_state(shift, change, message):
    with pytest.raises(InputError, match=message):
        LabelShift.from_state_dict(shift.state_dict() | change)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda shift: shift.estimate([TRAINED, [2, -1, 0, 0]]), "Row 1 .*logits=True"),
        (lambda shift: shift.estimate([TRAINED, [np.nan, 1, 0, 0]]), "Row 1 holds NaN"),
        (lambda shift: shift.estimate([[0.5, 0.5]]), r"\(rows, 4\)"),
        (lambda shift: shift.estimate(np.zeros((0, 4))), "no rows"),
        (lambda shift: shift.estimate([TRAINED], confidence=95), "confidence"),
        (lambda shift: shift.adapt([TRAINED], prior="unifrom"), "Did you mean 'uniform'"),
        (lambda shift: shift.adapt([TRAINED], prior={"eel": 1}), "eel"),
        (lambda shift: shift.fit([TRAINED], [0, 1]), "one label per row"),
        (lambda shift: shift.fit([TRAINED], ["ant"]), "Pass classes="),
        (lambda shift: shift.fit([TRAINED], ["eel"], classes=NAMES), "No label"),
        (lambda shift: shift.fit([TRAINED], [np.nan]), "Entry 0 of labels"),
        (lambda shift: shift.fit([TRAINED], [0], classes=["a", "a", "b", "c"]), "once"),
    ],
)
def test_bad_input(shift, call, message):
    with pytest.raises(InputError, match=message):
        call(shift)


@pytest.mark.parametrize("batch", [5, 100])
@pytest.mark.parametrize("drift", [lambda t: 0, lambda t: float(t > 0.5), lambda t: math.sin(math.pi * t) ** 2])
def test_the_tracker_nearly_matches_knowing_the_current_mix(rng, shift, batch, drift):
    tracker, shortfall = PriorTracker(shift), []
    for time in np.linspace(0, 1, 3000 // batch):
        mix = TRAINED + drift(time) * (REVERSED - TRAINED)
        logs, labels = sample(rng, batch, mix)
        adapted = tracker.update(softmax(logs + np.log(TRAINED), 1))
        shortfall.append(np.mean((logs + np.log(mix)).argmax(1) == labels) - np.mean(adapted.argmax(1) == labels))
    assert np.mean(shortfall) < 0.02


def test_the_tracker_starts_from_training_and_finds_a_class_long_away(rng, shift, device):
    tracker = PriorTracker(shift)
    np.testing.assert_allclose(tracker.prior, TRAINED)
    for mix in [[1, 0, 0, 0]] * 5 + [[0, 0, 0, 1]]:
        tracker.update(torch.from_numpy(outputs(rng, 2000, mix)[0]).to(device))
    assert tracker.prior[3] > 0.9


def test_the_tracker_resumes_from_a_state_that_does_not_grow(rng, shift):
    tracker = PriorTracker(shift)
    shape = np.shape(tracker.state_dict()["counts"])
    for rows in (50, 0, 1, 200):
        tracker.update(outputs(rng, rows, REVERSED)[0])
    state = through_json(tracker.state_dict())
    with pytest.raises(InputError, match="NaN"):
        tracker.update(np.full((1, 4), np.nan))
    new, _ = outputs(rng, 20, TRAINED)
    np.testing.assert_array_equal(PriorTracker.from_state_dict(state).update(new), tracker.update(new))
    assert (np.shape(state["counts"]), state["rows"]) == (shape, 251)
    with pytest.raises(InputError, match="damaged"):
        PriorTracker.from_state_dict(state | {"weights": [1]})


def test_the_example(capsys):
    names = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "label_shift.py"))
    assert "The shift exceeds noise" in capsys.readouterr().out
    assert np.mean(names["adapted"] == names["y_new"]) > names["model"].score(names["x_new"], names["y_new"]) + 0.1


def test_a_frames_columns_name_their_classes(rng):
    (val, labels), (new, _) = outputs(rng, 1000, TRAINED), outputs(rng, 500, REVERSED)
    expected = LabelShift.fit(val, NAMES[labels]).predict(new)
    val, new = (pd.DataFrame(values, columns=NAMES) for values in (val, new))
    for classes in None, NAMES:
        shift = LabelShift.fit(val.iloc[:, ::-1], NAMES[labels], classes=classes)
        for frame in new, new.iloc[:, [1, 3, 0, 2]].add_prefix("p_"):
            assert (shift.predict(frame) == expected).all()


def test_a_mix_to_decide_under_names_every_class(rng):
    val, labels = outputs(rng, 300, TRAINED)
    with pytest.raises(InputError, match="no share for 'bee', 'dog'"):
        LabelShift.fit(val, NAMES[labels]).adapt(val, prior={"ant": 1, "cat": 1})


def test_an_estimate_of_too_many_classes_is_refused(rng):
    logits = rng.normal(size=(5, 5001))
    shift = LabelShift.fit(logits, range(5), prior=np.ones(5001), logits=True)
    with pytest.raises(InputError, match="limited to 5,000 classes"):
        shift.estimate(logits)
