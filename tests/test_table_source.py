"""Columns' roles, the table encoder and the splits that users supply."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from splitting import split_source
from tabling import claims, inputs, saved

from rs_lightning.config.settings import SplitPlan
from rs_lightning.data.encoders.table import TableEncoder
from rs_lightning.data.source import TEST, TRAIN, VAL
from rs_lightning.data.table_source import read_table
from rs_lightning.data.tables.frames import as_rows
from rs_lightning.errors import InputError


@pytest.fixture
def frame():
    return claims()


def fitted(frame, **kinds):
    return TableEncoder.fit(as_rows(frame), dict.fromkeys(frame.columns.drop("outcome")) | kinds)


def test_agrees_with_scikit_learn_and_survives_json(frame):
    encoder = TableEncoder(**json.loads(json.dumps(asdict(fitted(frame)))))
    hot = OneHotEncoder(categories=[frame.region.value_counts().index.tolist()], sparse_output=False)
    expected = np.hstack([StandardScaler().fit_transform(frame[["amount"]]), hot.fit_transform(frame[["region"]])])
    np.testing.assert_allclose(inputs(encoder, frame), expected, atol=1e-6)


def test_a_missing_number_is_the_median_with_a_flag(frame):
    frame.loc[0, "amount"] = np.nan
    gap, median = inputs(fitted(frame), {"amount": [None, frame.amount.median()], "region": ["east"] * 2})
    assert (gap - median).tolist() == [0, 1, 0, 0, 0]


def test_categories_match_however_they_were_read(frame):
    frame["code"] = ["007", "010"] * 30
    encoder = fitted(frame, code="categorical")
    as_typed = inputs(encoder, {"amount": [1, 1], "region": ["NA", "east"], "code": ["007", "010"]})
    as_pandas_reads = inputs(encoder, {"CODE": [7.0, 10.0], "amount": [1, 1], "region": [np.nan, " East"]})
    np.testing.assert_array_equal(as_typed, as_pandas_reads)


def test_an_unseen_category_turns_nothing_on(frame):
    assert not inputs(fitted(frame), {"amount": 1, "region": "south"})[0, 1:].any()


def test_outliers_do_not_flatten_the_other_values(frame):
    frame.loc[0, "amount"] = 1e9
    column = inputs(fitted(frame), frame)[:, 0]
    assert column[1:].std() > 0.1
    assert (np.diff(column[frame.amount.argsort()]) >= 0).all()


def test_identifiers_dates_and_constants_are_left_out_unless_named(frame):
    days = pd.date_range("2024-01-01", periods=60)
    frame = frame.assign(
        n=range(60), ref=[f"C-{n}" for n in range(60)], day=days, typed=days.strftime("%d.%m.%Y"), one=1
    )
    with pytest.warns(UserWarning, match="'n' looks like an.*'ref' looks.*'day' holds dates.*'typed' holds.*'one' has"):
        assert fitted(frame).names == ["amount", "region"]
    with pytest.warns(UserWarning, match="Left out"):
        assert "n" in fitted(frame, n="numeric").names


def test_one_typo_does_not_turn_amounts_into_categories(frame):
    frame["amount"] = frame.amount.astype(str).mask(frame.index == 7, "1O.5")
    with pytest.raises(InputError, match="position 7, column 'amount': '1O.5' is not a number"):
        fitted(frame)


def test_preprocessing_sees_training_rows_only(frame, tmp_path):
    test = saved(frame.assign(amount=frame.amount + 1000).iloc[:, ::-1], tmp_path / "test.csv")
    source = read_table(saved(frame, tmp_path / "train.csv"), "outcome", test_path=test)
    data = split_source(source, SplitPlan(), None, 0)
    assert abs(data.train.inputs[:, 0].mean()) < 1e-5
    assert data.test.inputs[:, 0].min() > 50
    assert [data.classes[code] for code in data.test.labels] == frame.outcome.tolist()


def test_split_and_group_columns(frame, tmp_path):
    path = saved(frame.assign(part=["Test", "val", "train", "train"] * 15, site=[1, 2] * 30), tmp_path / "t.csv")
    source = read_table(path, "outcome", split="part", group="site", batches="group", ignore=["region"])
    assert source.parts.tolist() == [TEST, VAL, TRAIN, TRAIN] * 15
    assert source.groups.tolist() == [0, 1] * 30
    amount, site = source.fit_encoder(source.take(np.arange(60))).columns
    assert (amount["name"], site["categories"]) == ("amount", ["1", "2"])


def test_rows_without_a_label_are_left_out_aloud(frame, tmp_path):
    frame.loc[60] = [frame.amount.sum(), "Total", None]
    with pytest.warns(UserWarning, match="left out 1 row.*line 62"):
        assert len(read_table(saved(frame, tmp_path / "t.csv"), "outcome").labels) == 60


def test_errors_name_the_file_and_the_place(frame, tmp_path):
    train = saved(frame, tmp_path / "train.csv")
    test = saved(frame.replace({"denied": "lost"}), tmp_path / "test.csv")
    with pytest.raises(InputError, match="test.csv, column 'outcome', line 4: the class 'lost'"):
        read_table(train, "outcome", test_path=test)
    with pytest.raises(InputError, match="train.csv, column 'amount' looks continuous"):
        read_table(train, "amount")
    with pytest.raises(InputError, match="train.csv has no column 'regoin'. Did you mean 'region'"):
        read_table(train, "outcome", ignore=["regoin"])
    with pytest.raises(InputError, match="Multi-label"):
        read_table(train, ["outcome", "region"])
    with pytest.raises(InputError, match="line 2, column 'region'.*is no split"):
        read_table(train, "outcome", split="region")
