"""New rows against training: a column that was exported wrongly stops a call, and drift does not."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rs_lightning import Predictor, TableClassifier
from rs_lightning.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def patients(count, seed):
    stream = np.random.default_rng(seed)
    level, ward = stream.gamma(9, 12, count).round(1), stream.choice(list("abcd"), count)
    rare = stream.random(count) < 0.02
    columns = {"level": level, "ward": ward, "noise": stream.normal(size=count)}
    columns["dose"] = stream.lognormal(0, 0.3, count) * np.where(rare, 100, 1)
    return pd.DataFrame(columns), np.where(rare, "rare", np.where(level + 60 * (ward == "a") < 95, "ill", "well"))


NEW, TRUTH = patients(2000, 1)


@pytest.fixture(scope="module")
def model():
    return TableClassifier("empirical", epochs=15, hidden=[16]).fit(*patients(1500, 0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"level": NEW.level * 1000}, "position 0, column 'level'.*far larger"),
        ({"level": NEW.level / 12.87}, "'level'.*far smaller"),
        ({"level": None}, "'level' is empty in 2,000 of 2,000"),
        ({"ward": ""}, "'ward' is empty in 2,000 of 2,000"),
        ({"ward": "ward " + NEW.ward}, "'ward'.*not among.*nor are 2,000"),
    ],
)
def test_a_broken_column_stops_every_call_until_it_is_accepted(model, change, message):
    for call in model.predict, model.predict_proba:
        with pytest.raises(InputError, match=f"{message}.*accept_changes=True"):
            call(NEW.assign(**change))
        with pytest.warns(UserWarning, match=message):
            assert len(call(NEW.assign(**change), accept_changes=True)) == len(NEW)
    with pytest.warns(UserWarning, match=message):
        assert not model.estimate(NEW.assign(**change)).trusted


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (NEW.assign(noise=NEW.noise * 1000), "'noise'.*far larger"),
        (NEW.assign(ward="e"), "'e' is not among"),
        (NEW.assign(level=NEW.level.mask(NEW.index == 5, 1e6)), "position 5.*far outside"),
        (NEW[:1].assign(level=1e6), "far outside"),
        (NEW[:1].assign(level=None), "is empty in 1 of 1"),
    ],
)
def test_an_idle_column_a_new_ward_and_an_odd_row_get_one_warning(model, rows, message):
    with pytest.warns(UserWarning, match=message) as caught:
        model.predict(rows)
    assert len(caught) == 1


def test_drift_and_a_file_of_the_rare_class_pass_in_silence(model):
    assert len(model.predict(NEW.assign(level=NEW.level * 1.5 + 20))) == len(NEW)
    assert (model.predict(NEW[TRUTH == "rare"]) == "rare").mean() > 0.9


@pytest.mark.parametrize("release", ["format_1", "format_2"])
def test_earlier_models_are_checked_too(release):
    folder = Path(__file__).parent / "fixtures" / release
    new = pd.read_csv(folder / "new.csv")
    with pytest.raises(InputError, match="'amount'.*Check the unit"):
        Predictor.load(folder / "run").predict(new.assign(amount=1000 * new.amount))
