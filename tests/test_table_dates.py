"""Dates as inputs, and the columns that order or group the splits."""

from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from tabling import claims, encoder_of, inputs, saved

from rs_lightning.data.table_source import read_table
from rs_lightning.data.tables.frames import as_rows
from rs_lightning.errors import InputError

DAYS = pd.Series(pd.date_range("2023-11-20", periods=60, freq="127h"))


@pytest.mark.parametrize(
    "cell",
    ["2024-03-15", "2024/3/15", "15.03.2024", "3/15/24", "15-Mar-24", "March 15, 2024", "Fri, 15 Mar 2024"]
    + ["3/15/2024 12:00 AM", "2024-03-15T01:00:00+01:00", "20240315", 45366, 1710460800, 1710460800000]
    + [date(2024, 3, 15), pd.Timestamp("2024-03-15 09:00", tz="Asia/Tokyo")],
)
def test_a_date_as_people_write_it(cell):
    seconds = as_rows({"day": [cell, None]}).dates("day", None, local=False)
    assert_array_equal(seconds, [datetime(2024, 3, 15, tzinfo=UTC).timestamp(), np.nan])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/04/2024"], "position 0.*day or the month first.*data.day_first"),
        (["13/02/2024", "02/14/2024"], "position 1.*not a date with the day first"),
        (["2/13/2024 1:00 PM", "14/2/2024 1:00 PM"], "position 1.*not a date with the month first"),
        (["2024-02-01", "2024-13-02"], "position 1.*not a date"),
        (["24-03-15", "24-03-16"], "position 0.*Write it as 2024-12-31"),
        (["2024-02-01", "March"], "position 1.*not a date"),
        (["2024-02-01", "now"], "position 1.*not a date"),
    ],
)
def test_a_date_is_never_guessed(cells, message):
    with pytest.raises(InputError, match=message):
        as_rows({"day": cells}).dates("day", None, local=False)


def test_a_date_becomes_its_parts():
    frame = claims().assign(filed=DAYS.dt.strftime("%Y-%m-%d %H:%M+05:00"))
    with pytest.warns(UserWarning, match=r"data.dates=\[filed\]"):
        encoder_of(frame)
    encoder = encoder_of(frame, dates="filed")
    parts = encoder.named_columns(encoder.encode(frame))
    assert parts["filed (month)"].tolist() == DAYS.dt.month_name().str[:3].str.lower().tolist()
    assert parts["filed (weekday)"].tolist() == DAYS.dt.day_name().str[:3].str.lower().tolist()
    for part, values in {"day": DAYS.dt.day, "hour": DAYS.dt.hour, "year": DAYS.index.to_series()}.items():
        assert_allclose(parts[f"filed ({part})"], (values - values.mean()) / values.std(ddof=0), atol=1e-5)
    later = encoder.named_columns(encoder.encode(frame.assign(filed="2031-01-01")))
    assert (later["filed (year)"] == parts["filed (year)"].max()).all()


def test_the_order_of_day_and_month_is_remembered():
    encoder = encoder_of(claims().assign(filed=DAYS.dt.strftime("%d/%m/%Y")), dates="filed")
    new = claims(1)
    assert_array_equal(inputs(encoder, new.assign(filed="01/02/2024")), inputs(encoder, new.assign(filed="2024-02-01")))


def test_an_export_takes_the_parts_as_documented():
    encoder = encoder_of(claims()[["outcome"]].assign(filed=DAYS.dt.date), dates="filed")
    year, month, day, weekday = encoder.columns
    given = [[2024 + 74 / 366, month["categories"].index("mar"), 15, weekday["categories"].index("fri")]]
    assert_allclose(encoder.from_export(torch.tensor(given)), inputs(encoder, {"filed": "2024-03-15"}), atol=0.02)


@pytest.mark.parametrize(
    ("cells", "settings"),
    [
        (["1996", "1994", "1995"], {}),
        (["01.2024", "11.2023", "12.2023"], {}),
        (["01/03/2024", "02/01/2024", "01/02/2024"], {"day_first": True}),
        (["2024-01-01T05:00Z", "2024-01-01T09:00+09:00", "2024-01-01 02:00"], {}),
    ],
)
def test_times_order_the_rows_and_are_no_input(tmp_path, cells, settings):
    path = saved(claims(3).assign(when=cells).drop(columns="region"), tmp_path / "t.csv")
    assert read_table(path, "outcome", split_time="when", **settings).times.argsort().tolist() == [1, 2, 0]
    assert "when" not in encoder_of(path, split_time="when", **settings).names


def test_a_row_without_a_time_is_an_error(tmp_path):
    with pytest.raises(InputError, match="line 3, column 'when'.*no time"):
        read_table(saved(claims(3).assign(when=[1, None, 2]), tmp_path / "t.csv"), "outcome", split_time="when")


def test_units_are_shared_by_the_files_and_an_empty_one_is_alone(tmp_path):
    train = saved(claims(5).assign(customer=["007", "", "008", "", "007"]), tmp_path / "t.csv")
    claims(2).assign(customer=[8, 9]).to_parquet(tmp_path / "test")
    with pytest.warns(UserWarning, match="2 row.*no 'customer'"):
        source = read_table(train, "outcome", split_by="customer", test_path=str(tmp_path / "test"))
    assert pd.factorize(source.units)[0].tolist() == [0, 1, 2, 3, 0, 2, 4]
    assert source.fit_encoder(source.take(np.arange(5))).names == ["amount", "region"]
