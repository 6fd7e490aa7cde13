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
        ({"level": NEW.level * 1000}, "column 'level' is far larger.*typically 10...., not 10"),
        ({"level": NEW.level / 12.87}, "'level'.*far smaller"),
        ({"level": NEW.level * 2.54}, "'level'.*far larger"),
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


def hormones(count, seed):
    """The ill have thirty times the hormone, and another weight. Most rows have no fee."""
    stream = np.random.default_rng(seed)
    ill, owes = stream.random(count) < 0.1, stream.random(count) < 0.3
    columns = {"hormone": stream.lognormal(0, 1.2, count) * np.where(ill, 30, 1), "weight": stream.normal(70, 5, count)}
    table = pd.DataFrame(columns | {"fee": owes * stream.lognormal(3, 0.5, count)})
    table["weight"] += 10 * ill
    return table, np.where(ill, "ill", np.where(table.fee > 25, "owes", "well"))


@pytest.fixture(scope="module")
def skewed():
    return TableClassifier("empirical", epochs=15, hidden=[16]).fit(*hormones(3000, 0))


@pytest.mark.parametrize(("name", "factor"), [("hormone", 12.9), ("hormone", 1 / 12.9), ("fee", 5), ("fee", 0.001)])
def test_a_new_unit_stops_though_the_values_are_heavy_tailed_or_mostly_zero(skewed, name, factor):
    new = hormones(1000, 1)[0]
    with pytest.raises(InputError, match=f"'{name}' is far"):
        skewed.predict(new.assign(**{name: new[name] * factor}))


def test_a_heavy_tail_passes_if_the_mix_explains_it_or_the_other_columns_drift_too(skewed):
    new, truth = hormones(3000, 1)
    assert (skewed.predict(new[truth == "ill"]) == "ill").mean() > 0.5
    with pytest.warns(UserWarning, match="position .* far outside"):
        assert len(skewed.predict(new.assign(hormone=new.hormone * 5, weight=new.weight - 15))) == len(new)


def test_a_sorted_file_is_judged_by_all_of_its_chunks(skewed, monkeypatch):
    monkeypatch.setattr("rs_lightning.data.encoders.table.CHUNK_VALUES", 1)
    new = hormones(12_000, 1)[0].sort_values("hormone")
    assert len(skewed.predict(new)) == len(new)
    with pytest.raises(InputError, match="'hormone' is far larger"):
        skewed.predict(new.assign(hormone=new.hormone * 12.9))


@pytest.mark.parametrize("release", ["format_1", "format_2"])
def test_earlier_models_are_checked_too(release):
    folder = Path(__file__).parent / "fixtures" / release
    new = pd.read_csv(folder / "new.csv")
    with pytest.raises(InputError, match="'amount'.*Check the unit"):
        Predictor.load(folder / "run").predict(new.assign(amount=1000 * new.amount))
