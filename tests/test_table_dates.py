"""Dates as inputs, and the columns that order or group the splits."""

from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from tabling import claims, encoder_of, inputs, saved

from rs_lightning.data.encoders.base import restore_encoder
from rs_lightning.data.table_source import read_table
from rs_lightning.data.tables.dates import DateReading, proven_day_first
from rs_lightning.data.tables.frames import as_rows
from rs_lightning.errors import InputError

DAYS = pd.Series(pd.date_range("2023-11-20", periods=60, freq="127h"))


def instants(cells):
    return as_rows({"day": cells}).dates("day", DateReading(proven_day_first(cells)))


@pytest.mark.parametrize(
    "cell",
    ["2024-03-15", "2024/3/15", "15.03.2024", "3/15/24", "15-Mar-24", "March 15, 2024", "Fri, 15 Mar 2024"]
    + ["3/15/2024 12:00 AM", "2024-03-15T01:00:00+01:00", "20240315", 45366, 1710460800, 1710460800000]
    + [date(2024, 3, 15), pd.Timestamp("2024-03-15 09:00", tz="Asia/Tokyo")],
)
def test_a_date_as_people_write_it(cell):
    seconds = instants([cell, None])
    assert_array_equal(seconds, [datetime(2024, 3, 15, tzinfo=UTC).timestamp(), np.nan])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/04/2024"], "position 0.*day or the month first.*with day_first"),
        (["3/14/52", "3/15/99"], "position 0.*century in doubt"),
        (["14-Mar-52"], "position 0.*century in doubt"),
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
        instants(cells)


def test_a_date_becomes_its_parts():
    frame = claims().assign(filed=DAYS.dt.strftime("%Y-%m-%d %H:%M+05:00"))
    with pytest.warns(UserWarning, match=r"set dates=\['filed'\]"):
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


def test_the_last_day_of_the_calendar():
    assert instants(["9999-12-31"]) == [datetime(9999, 12, 31, tzinfo=UTC).timestamp()]


def dated(cells):
    frame = pd.DataFrame({"filed": cells, "outcome": np.resize(["a", "b"], len(cells))})
    return encoder_of(frame, dates="filed")


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_unix_time_has_one_unit_for_the_column(unit):
    born = pd.date_range("1962-06-01", periods=60, freq="211D")
    numbers = born.as_unit(unit).astype("int64")
    for encoder in dated(born), dated(numbers):
        assert_array_equal(inputs(encoder, {"filed": numbers}), inputs(encoder, {"filed": born}))
    near = int(np.abs(numbers).argmin())
    assert_array_equal(inputs(encoder, {"filed": numbers[near]}), inputs(encoder, {"filed": born})[near : near + 1])


def test_another_unit_than_trainings_is_refused():
    encoder = dated(DAYS.dt.as_unit("ms").astype("int64"))
    assert "filed: milliseconds, in UTC" in encoder.summary()
    with pytest.raises(InputError, match="position 0.*does not look like milliseconds"):
        inputs(encoder, {"filed": 1710460800})


@pytest.mark.parametrize("form", ["%m/%d/%y", "%d-%b-%y"])
def test_two_digits_are_the_year_nearest_to_trainings(form):
    born = pd.date_range("1940-06-01", periods=60, freq="367D")
    assert_array_equal(inputs(dated(born), {"filed": born.strftime(form)}), inputs(dated(born), {"filed": born}))
    with pytest.raises(InputError, match="century in doubt"):
        inputs(dated(pd.date_range("1920-06-01", periods=105, freq="367D")), {"filed": "3/14/22"})


def test_the_same_instants_are_the_same_inputs_in_any_zone():
    local = DAYS.dt.tz_localize("UTC").dt.tz_convert("America/New_York")
    encoder, utc = dated(local), local.dt.tz_convert("UTC")
    expected = inputs(encoder, {"filed": local.dt.tz_localize(None)})
    for cells in local, utc, utc.astype(str), utc.dt.as_unit("ms").astype("int64"):
        assert_array_equal(inputs(encoder, {"filed": cells}), expected)
    offsets = dated(local.astype(str))  # which show no zone's rules
    assert_array_equal(inputs(offsets, {"filed": local}), expected)
    with pytest.raises(InputError, match="position 0.*is in UTC"):
        inputs(offsets, {"filed": utc})


def test_a_model_of_format_2_reads_dates_as_it_did():
    encoder = dated(pd.date_range("1960-01-01", periods=60, freq="14999h", tz="Asia/Tokyo"))
    columns = [{k: v for k, v in c.items() if k not in ("reading", "first_year")} for c in encoder.columns]
    earlier = restore_encoder("table", {"columns": [c | {"day_first": False} for c in columns]}, [encoder.width])
    cells = ["2024-03-15T01:00:00+01:00", "3/14/52", 1710460800, 1710460800000]
    assert_array_equal(
        inputs(earlier, {"filed": cells}),
        inputs(encoder, {"filed": ["2024-03-15 01:00", "2052-03-14", "2024-03-15", "2024-03-15"]}),
    )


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
