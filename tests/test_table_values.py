"""A value means the same however it is stored."""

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
    with pytest.raises(InputError, match="stored as a number, so it could be any of the codes"):
        inputs(encoder, frame.assign(code=1))


def test_zeros_may_be_lost_but_make_no_other_code():
    encoder = encoder_of(claims().assign(code=["007", "10"] * 30), categorical="code")
    new = claims(1)
    assert_array_equal(inputs(encoder, new.assign(code="7")), inputs(encoder, new.assign(code="007")))
    assert not inputs(encoder, new.assign(code="010"))[0, -2:].any()


def test_a_leading_zero_makes_a_code_unless_overruled():
    frame = claims().assign(zip=["94110", "02134", "10001"] * 20)
    with pytest.warns(UserWarning, match="'02134' starts with a zero.* numeric overrules"):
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
    assert len(np.unique(inputs(encoder_of(frame), frame)[:, 1:], axis=0)) == 302
    assert inputs(limited := encoder_of(frame, max_categories=100), frame).shape[1] == 101
    assert "shop: only the 100 commonest categories" in limited.summary()


def test_more_categories_than_the_default_holds_are_refused():
    frame = claims(50_000).assign(shop=[f"s{n // 2}" for n in range(50_000)]).drop(columns="region")
    with pytest.raises(InputError, match="'shop' has 25,000 categories.* 10,000 training rows. Raise max_categories"):
        encoder_of(frame)
    assert encoder_of(frame, max_categories=25_000).width == 25_001
    lone = frame.assign(shop=[f"s{min(n, 25_000)}" for n in range(50_000)])
    assert encoder_of(lone).width == 20_001


@pytest.mark.parametrize("values", [30, 120])
def test_amounts_with_a_unit_are_refused_and_seats_are_categories(values):
    frame = claims(120).assign(seat=[f"{n % 5}{'abcdef'[n % 6]}" for n in range(120)])
    frame["load"] = [f"{n % values}.5 kg" for n in range(120)]
    with pytest.raises(InputError, match="position 0, column 'load': '0.5 kg'.*Remove the unit"):
        encoder_of(frame)
    assert encoder_of(frame, categorical="load").width == 4 + 30 + values


def test_named_columns_and_the_count_of_numbers():
    frame = claims()
    frame.loc[0, "amount"] = np.nan
    encoder = encoder_of(frame[["region", "amount", "outcome"]])
    named = encoder.named_columns(encoder.encode(frame[:3].assign(region=["west", "south", "east"])))
    assert named.region.tolist() == ["west", "(Other)", "east"]
    assert named.amount.isna().tolist() == [True, False, False]
    assert set(inputs(encoder, frame)[:, encoder.numbers :].flat) == {0, 1}


def test_rare_categories_come_last():
    frame = claims(600).assign(shop=["big"] * 300 + [f"s{n % 30}" for n in range(300)], size=["s", "m"] * 300)
    encoder = encoder_of(frame)
    found = inputs(encoder, frame)
    assert encoder.rare == 30
    assert_array_equal(found[:, -30:], pd.get_dummies(frame.shop).drop(columns="big"))
    assert_array_equal(found[:, -33:-30], np.c_[frame.shop == "big", frame["size"] == "m", frame["size"] == "s"])


@pytest.mark.parametrize("words", [9, 35])
def test_numbers_keep_their_values_among_words(words):
    frame = claims()[["amount", "outcome"]]
    cells = frame.amount.astype(str).mask(frame.index < words, "unknown").mask(frame.index < 3, "<0.35")
    encoder = encoder_of(frame.assign(amount=cells))
    found = inputs(encoder, {"amount": cells})
    assert np.corrcoef(found[words:, 0], frame.amount[words:])[0, 1] == pytest.approx(1)
    assert_array_equal(found[:, -2:], np.c_[cells == "<0.35", cells == "unknown"])
    assert "amount: a flag for each of <0.35, unknown" in encoder.summary()
    with pytest.raises(InputError, match="'refused' is not a number"):
        inputs(encoder, {"amount": ["unknown", "refused"]})


def test_a_duration_is_its_seconds(tmp_path):
    seconds = np.arange(60) ** 3 - 500.5
    frame = claims().assign(stay=pd.to_timedelta(seconds, "s"))
    expected = inputs(encoder_of(frame.assign(stay=seconds)), frame.assign(stay=seconds))
    for x in frame, saved(frame, tmp_path / "t.csv"):
        assert_allclose(inputs(encoder_of(x), x), expected, atol=1e-6)


def test_case_tells_declared_categories_apart():
    frame = claims()[["outcome"]].assign(gene=["AA", "Aa", "aa", "Other"] * 15)
    new = {"gene": ["AA", "Aa", "other", "aa", "aA"]}
    for encoder in encoder_of(frame, categorical="gene"), encoder_of(frame.astype("category")):
        assert_array_equal(inputs(encoder, new), np.eye(5, 4)[[0, 1, 3, 2, 4]])
    with pytest.warns(UserWarning, match="'AA' and 'Aa'. To keep them apart, list the column in categorical"):
        assert encoder_of(frame).columns[0]["categories"] == ["aa", "other"]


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
