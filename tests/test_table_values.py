"""A value means the same however it is stored, and one that training never saw is warned of."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tabling import claims, encoder_of, inputs, saved

from rs_lightning.data.encoders.table import TableEncoder
from rs_lightning.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
CODES = ["001", "01", "1", "010", "10", "2.5", "2.50"]


@pytest.fixture
def frame():
    return claims().assign(dose=[0.1, 0.3, 2.0] * 20, visits=[-100, 100] * 30, member=[True, False] * 30)


FORMS = {
    "text": lambda f: f.astype(str),
    "objects": lambda f: f.astype(object),
    "narrow": lambda f: f.astype({"amount": "f4", "dose": "f4", "visits": "i1", "member": "u1"}),
    "nullable": lambda f: f.convert_dtypes(),
    "declared": lambda f: f.astype("category"),
    "arrow": lambda f: pa.table(f.iloc[:, ::-1].astype({"dose": "f4"})),
    "polars": lambda f: pytest.importorskip("polars").from_pandas(f.iloc[:, ::-1].astype({"region": "category"})),
    "records": lambda f: f.iloc[:, ::-1].to_dict("records"),
    "structured": lambda f: f.iloc[:, ::-1].to_records(),
    "array": lambda f: f.drop(columns="outcome").to_numpy(),
}


@pytest.mark.parametrize("form", FORMS)
def test_storage_changes_nothing(frame, tmp_path, form):
    encoder = encoder_of(saved(frame, tmp_path / "t.csv"), categorical=["dose", "member"])
    assert_allclose(inputs(encoder, FORMS[form](frame)), inputs(encoder, tmp_path / "t.csv"), atol=1e-5)


@pytest.mark.parametrize("word", ["NaN", "inf"])
def test_a_number_that_is_not_finite_is_a_gap_in_training(frame, tmp_path, word):
    frame["dose"] = frame.dose.mask(frame.index == 7)
    frame.to_csv(tmp_path / "t.csv", index=False, na_rep=word)
    assert_allclose(inputs(encoder_of(tmp_path / "t.csv"), frame), inputs(encoder_of(frame), frame), atol=1e-6)


def test_a_served_row_is_its_row_of_the_table(frame):
    encoder = encoder_of(frame, categorical=["dose"])
    for row in frame.iloc[4], frame.iloc[4].to_dict(), frame.astype(str).iloc[4].to_dict():
        assert_array_equal(inputs(encoder, row), inputs(encoder, frame)[4:5])


def test_an_array_may_hold_the_columns_that_were_left_out(frame):
    frame.insert(0, "one", 1)
    with pytest.warns(UserWarning, match="single value"):
        encoder = encoder_of(frame)
    assert_array_equal(inputs(encoder, frame.drop(columns="outcome").to_numpy()), inputs(encoder, frame))


def test_codes_keep_their_spelling(tmp_path):
    frame = claims(70).assign(code=CODES * 10)
    encoder = encoder_of(saved(frame, tmp_path / "t.csv"), categorical="code")
    assert sorted(encoder.columns[2]["categories"]) == sorted(CODES)
    assert len(np.unique(inputs(encoder, frame)[:, 4:], axis=0)) == len(CODES)
    with pytest.warns(UserWarning, match="stored as a number, so it could be any of the codes"):
        inputs(encoder, frame.assign(code=1))


def test_zeros_may_be_lost_but_make_no_other_code():
    encoder = encoder_of(claims().assign(code=["007", "10"] * 30), categorical="code")
    new = claims(1)
    assert_array_equal(inputs(encoder, new.assign(code="7")), inputs(encoder, new.assign(code="007")))
    with pytest.warns(UserWarning, match="'010' is not among"):
        inputs(encoder, new.assign(code="010"))


def test_a_leading_zero_makes_a_code_unless_overruled():
    frame = claims().assign(zip=["94110", "02134", "10001"] * 20)
    with pytest.warns(UserWarning, match="'02134' starts with a zero.*data.numeric"):
        assert "02134" in encoder_of(frame).columns[2]["categories"]
    assert encoder_of(frame, numeric="zip").columns[2]["median"] == 10001


def test_an_identifier_gets_one_warning():
    with pytest.warns(UserWarning, match="'customerID' looks like an identifier") as caught:
        encoder_of(claims().assign(customerID=[f"{7000 + n}-ABCDE" for n in range(60)]))
    assert len(caught) == 1


def test_the_largest_float_is_refused_before_training():
    frame = claims()
    frame.loc[3, "amount"] = np.finfo(float).max
    with pytest.raises(InputError, match="position 3, column 'amount'.*empty the cell"):
        encoder_of(frame)


def test_rounding_noise_is_no_scale():
    with pytest.warns(UserWarning, match="'rate' has a single value"):
        encoder_of(claims().assign(rate=[0.3, 0.1 + 0.2] * 30))


def test_categories_beyond_the_commonest_hundred():
    frame = claims(1202).assign(shop=[f"s{n % 300}" for n in range(1200)] + ["once", "twice"]).drop(columns="region")
    assert len(np.unique(inputs(encoder_of(frame), frame)[:, 1:], axis=0)) == 301
    with pytest.warns(UserWarning, match="800 training rows.*data.max_categories=300"):
        assert inputs(encoder_of(frame, max_categories=None), frame).shape[1] == 101


def test_named_columns_and_the_count_of_numbers():
    frame = claims()
    frame.loc[0, "amount"] = np.nan
    encoder = encoder_of(frame[["region", "amount", "outcome"]])
    with pytest.warns(UserWarning, match="not among"):
        named = encoder.named_columns(encoder.encode(frame[:3].assign(region=["west", "south", "east"])))
    assert named.region.tolist() == ["west", "(Other)", "east"]
    assert named.amount.isna().tolist() == [True, False, False]
    assert set(inputs(encoder, frame)[:, encoder.numbers :].flat) == {0, 1}


def as_format_1(encoder):
    new = ("low", "high", "gaps")
    return TableEncoder([{key: value for key, value in c.items() if key not in new} for c in encoder.columns])


@pytest.mark.parametrize("age", [lambda encoder: encoder, as_format_1])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"amount": claims().amount * 100}, "'amount'.*far outside"),
        ({"amount": None}, "'amount' is empty in 60 of 60"),
        ({"size": ""}, "'size' is empty in 60 of 60"),
    ],
)
def test_a_column_that_changed_is_warned_of_once(age, change, message):
    frame = claims().assign(size=["s", "m"] * 30)
    encoder = age(encoder_of(frame))
    inputs(encoder, frame.assign(amount=frame.amount + 5))
    with pytest.warns(UserWarning, match=message) as caught:
        inputs(encoder, frame.assign(**change))
    inputs(encoder, frame.assign(**change))
    assert len(caught) == 1


def test_a_single_row_is_warned_of_only_if_it_is_strange():
    frame = claims()
    frame.loc[:9, "amount"] = np.nan
    encoder = encoder_of(frame)
    inputs(encoder, {"amount": None, "region": "east"})
    with pytest.warns(UserWarning, match="'5000' is far outside the training rows' range"):
        inputs(encoder, {"amount": 5000, "region": "east"})


@pytest.mark.parametrize("edit", [{"std": 0}, {"median": "1"}, {"name": 3}, {"categories": "abc"}, {"part": "week"}])
def test_an_edited_state_is_refused(edit):
    state = encoder_of(claims()).state()
    with pytest.raises(TypeError, match="do not match"):
        TableEncoder.restored(state, [5])
    state["columns"][0] |= edit
    with pytest.raises(TypeError):
        TableEncoder.restored(state, [4])


def test_lists_are_left_out_or_refused():
    frame = claims().assign(tags=pd.Series([["a"], []] * 30))
    with pytest.warns(UserWarning, match="'tags' holds lists"):
        encoder = encoder_of(frame)
    for name in "amount", "region":
        with pytest.raises(InputError, match=name):
            inputs(encoder, frame.assign(**{name: frame.tags}))
