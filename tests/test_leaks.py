"""Leaks are warned of, and what only resembles one is not."""

import warnings

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from rs_lightning.data.arrays import read_arrays
from rs_lightning.data.folder import read_folder
from rs_lightning.data.splits import SplitPlan, split_source
from rs_lightning.data.table_source import read_table


@pytest.fixture
def stream():
    return np.random.default_rng(0)


def said(source, **plan):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        data = split_source(source, SplitPlan(**plan), None, 0)
    return data, " ".join(str(warning.message) for warning in caught if "test rows" in str(warning.message))


def arrays(folder, x, y):
    np.savez(folder / "data.npz", x=x, y=y)
    return read_arrays(folder / "data.npz")


def table(folder, columns, **settings):
    stream = np.random.default_rng(1)
    frame = pd.DataFrame({"amount": stream.normal(size=600), "y": stream.choice(["a", "b"], 600)} | columns)
    frame.to_csv(folder / "data.csv", index=False)
    return read_table(folder / "data.csv", "y", **settings)


@pytest.mark.parametrize("shape", [(2,), (30,), (8, 8)])
def test_oversampling_before_the_split_is_counted(tmp_path, stream, shape):
    rows = np.concatenate([np.arange(300), np.arange(285, 300).repeat(9)])
    data, text = said(arrays(tmp_path, stream.normal(size=(300, *shape))[rows], (rows >= 285) * 1))
    count = np.isin(rows[data.test.positions], rows[data.train.positions]).sum()
    assert f"{count} of {len(data.test)} test rows are copies" in text
    assert f"{count} of the 30 of class '1'" in text


def test_copies_are_found_under_different_row_numbers(tmp_path, stream):
    amount, age = stream.normal(size=(2, 300)).repeat(2, axis=1)
    source = table(tmp_path, {"row": np.arange(600), "amount": amount, "age": age, "y": age > 0}, ignore=["row"])
    assert "test rows are copies" in said(source)[1]


def test_copied_image_files_are_found(tmp_path, stream):
    for number, pixels in enumerate(stream.integers(256, size=(16, 4, 4), dtype=np.uint8)):
        for split in ("train", "test")[: 1 + (number < 8)]:
            (folder := tmp_path / split / str(number % 2)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / f"{split}{number}.png")
    assert "8 of 8 test rows are copies" in said(read_folder(tmp_path), val_fraction=0)[1]


@pytest.mark.parametrize(("columns", "values"), [(3, 2), (4, 5), (12, 2), (1, 300)])
@pytest.mark.parametrize("by_rule", [False, True])
def test_a_few_discrete_columns_repeat_by_chance(tmp_path, stream, columns, values, by_rule):
    x = stream.integers(values, size=(2000, columns))
    assert said(arrays(tmp_path, x, x.sum(1) % 3 == 0 if by_rule else stream.random(2000) < 0.1))[1] == ""


def test_rows_that_describe_a_district_and_not_a_case_are_no_copies(tmp_path, stream):
    x = stream.normal(size=(800, 20))[stream.integers(800, size=2000)]
    assert said(arrays(tmp_path, x, stream.random(2000) < 0.2))[1] == ""


def test_one_very_common_row_is_no_leak(tmp_path, stream):
    y = stream.random(2000) < 0.1
    assert (
        said(arrays(tmp_path, stream.normal(size=(2000, 5)) * (y | (stream.random(2000) < 0.5))[:, None], y))[1] == ""
    )


UNITS = np.arange(600) % 150


@pytest.mark.parametrize(
    ("name", "cells"),
    [("customerID", UNITS), ("Patient No.", UNITS), ("subject", UNITS % 30), ("holder", [f"C-{n:05}" for n in UNITS])],
)
def test_a_repeating_identifier_is_named(tmp_path, name, cells):
    data, text = said(table(tmp_path, {name: cells}))
    count = np.isin(np.array(cells)[data.test.positions], np.array(cells)[data.train.positions]).sum()
    assert f"{name!r} looks like an identifier, and {count} of {len(data.test)} test rows" in text
    assert said(table(tmp_path, {name: cells}, split_by=name))[1] == ""


def test_other_columns_are_no_identifiers(tmp_path):
    columns = {"id": np.arange(600), "customer_age": UNITS, "paid": UNITS, "region_id": UNITS % 6}
    mostly_blank = {"user_id": [str(n) if n < 100 else ["", "N/A"][n % 2] for n in range(600)]}
    assert said(table(tmp_path, columns | mostly_blank))[1] == ""


@pytest.mark.parametrize(
    ("groups", "batches", "warned"), [(4, "shuffled", False), (4, "group", False), (150, "group", True)]
)
def test_a_group_that_was_meant_to_split(tmp_path, groups, batches, warned):
    text = said(table(tmp_path, {"site": np.arange(600) % groups}, group="site", batches=batches), batches=batches)[1]
    assert ("does not keep a group in one split" in text) == warned
