"""What must not pass for label shift: a weak model's certainty, a forgotten drift, and outputs the wrong way round."""

import json

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score

from rs_lightning import LabelShift, PriorTracker
from rs_lightning.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def sample(rng, rows, gap, share=0.1, drift=0.0):
    """Bayes's probabilities for a share of 10%, the features and the labels."""
    labels = (rng.random(rows) < share).astype(int)
    x = rng.normal(size=(rows, 2)) + np.outer(gap * labels + drift, [1, 0])
    return expit(gap * (x[:, 0] - gap / 2) - np.log(9)), x, labels


def fitted(rng, gap):
    outputs, x, labels = sample(rng, 3000, gap)
    return LabelShift.fit(outputs, labels, features=x)


def test_a_weak_models_estimate_of_everything_is_not_trusted(rng):
    shift, (outputs, x, labels) = fitted(rng, 0.4), sample(rng, 600, 0.4, drift=0.5)
    estimate = shift.estimate(outputs, features=x)
    assert estimate.verdict == "not trusted"
    assert "without 0, which had 90%" in estimate.reasons[0]
    assert np.mean(shift.predict(outputs, prior=estimate) == labels) > 0.85
    assert shift.predict(outputs, prior=estimate, adapt="always").all()
    assert shift.estimate(outputs, features=x, labels=np.where(np.arange(600) < 100, labels, None)).high[1] < 0.25


def test_nor_is_its_trackers(rng):
    tracker, (outputs, x, _) = PriorTracker(fitted(rng, 0.6)), sample(rng, 20_000, 0.6, drift=0.6)
    with pytest.warns(UserWarning, match="slight drift"):
        adapted = tracker.update(outputs, features=x)
    np.testing.assert_allclose(adapted[:, 1], outputs, atol=1e-6)


@pytest.mark.parametrize(("gap", "share"), [(2, 1), (2, 0), (0.8, 0), (0.8, 0.6)])
def test_a_strong_model_may_find_one_class_alone_and_a_weak_one_any_other_mix(rng, gap, share):
    shift = fitted(rng, gap)
    for outputs, x, _ in (sample(rng, 1000, gap, share) for _ in range(5)):
        assert shift.estimate(outputs, features=x).trusted


def test_rows_without_features_only_dilute_a_trackers_distrust(rng):
    tracker, (outputs, x, _) = PriorTracker(fitted(rng, 2)), sample(rng, 500, 2)
    with pytest.warns(UserWarning, match="Feature 0"):
        tracker.update(outputs, features=x * [3, 1])
    tracker.update(outputs[:1])
    tracker = PriorTracker.from_state_dict(json.loads(json.dumps(tracker.state_dict())))
    assert not tracker.trusted
    tracker.update(sample(rng, 3000, 2)[0])
    assert tracker.trusted


def test_old_features_are_not_held_against_a_new_mix(rng):
    tracker, (outputs, x, _) = PriorTracker(fitted(rng, 2)), sample(rng, 1000, 2)
    tracker.update(outputs, features=x)
    for _ in range(10):
        tracker.update(sample(rng, 100, 2, 0.8)[0])
        assert tracker.trusted


def test_a_tracker_of_format_1_keeps_its_distrust(rng):
    tracker, (outputs, x, _) = PriorTracker(fitted(rng, 2)), sample(rng, 500, 2)
    with pytest.warns(UserWarning, match="not trusted"):
        tracker.update(outputs, features=x * [3, 1])
    state = tracker.state_dict()
    assert PriorTracker.from_state_dict(state | {"format": 1, "recent": state["recent"][0]}).reasons == tracker.reasons


def test_the_first_classs_probability_is_refused_with_the_remedy(rng):
    outputs, _, labels = sample(rng, 500, 1.5)
    names, area = np.array(["ok", "fraud"])[labels], roc_auc_score(labels, -outputs)
    with pytest.raises(InputError, match=f"worse than chance.*{area:.2f}.*second, 'ok'.*classes="):
        LabelShift.fit(outputs, names)
    assert LabelShift.fit(outputs, names, check_order=False).classes == ["fraud", "ok"]
    assert LabelShift.fit(outputs, names, classes=["ok", "fraud"]).temperature == pytest.approx(1, abs=0.3)


def test_two_swapped_columns_of_several_are_refused(rng):
    labels = rng.choice(4, 2000, p=[0.6, 0.2, 0.1, 0.1])
    outputs = softmax(2 * (rng.normal(size=(2000, 4)) + 2 * np.eye(4)[labels]), 1)
    with pytest.raises(InputError, match="worse than chance"):
        LabelShift.fit(outputs[:, [1, 0, 2, 3]], labels)


@pytest.mark.parametrize(("count", "copies", "classes"), [(6, 1, 2), (40, 1, 2), (500, 1, 5), (12, 50, 2)])
def test_noise_is_not_worse_than_chance(rng, count, copies, classes):
    units = np.repeat(np.arange(count), copies)
    for _ in range(15):
        LabelShift.fit(rng.dirichlet(np.ones(classes), count)[units], units % classes, units=units)
    LabelShift.fit(np.full((len(units), classes), 1 / classes), units % classes)
